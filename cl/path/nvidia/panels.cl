/* A tile is kept as panels of 64 columns. Within a row, 16-byte piece i lies at i ^ (row % 8), which avoids bank
 * conflicts and is a layout that both TMA and wgmma know. */
#define PANEL_COLUMNS 64
#define PANEL_ROW_BYTES 128

INLINE uint swizzled(uint row, uint column, uint panel_bytes)
{
    const uint byte = column % PANEL_COLUMNS * 2;
    return column / PANEL_COLUMNS * panel_bytes + row * PANEL_ROW_BYTES + (byte ^ row % 8 * 16);
}
