/* How a projection is cut up, on both tensor-core paths. A tile is TILE_ROWS tokens by TILE_COLUMNS outputs, and takes
 * its inputs TILE_DEPTH at a time. The warps that multiply divide those three in DOWN, ACROSS and DEEP parts. */

#define WARP_ROWS (TILE_ROWS / DOWN)
#define WARP_COLUMNS (TILE_COLUMNS / ACROSS)
#define WARP_DEPTH (TILE_DEPTH / DEEP)
#define STEP 16 /* the depth of one product, and the rows that it gives a warp */

#define X_PANEL_BYTES (TILE_ROWS * PANEL_ROW_BYTES)
#define WEIGHT_PANEL_BYTES (TILE_COLUMNS * PANEL_ROW_BYTES)
#define PANELS (TILE_DEPTH / PANEL_COLUMNS)

typedef struct {
    uchar x[PANELS][X_PANEL_BYTES], weight[PANELS][WEIGHT_PANEL_BYTES];
} stage;

typedef struct {
    const tensor *x, *weight, *bias, *y;
    int batches, tokens, inputs, outputs;
    int first_tile, tiles; /* of this launch */
    float clip;
} projection;

INLINE projection projection_of(const job *j, far_projecting of)
{
    return (projection){&j->q,
                        &j->k,
                        &j->bias,
                        &j->out,
                        j->grid.batches,
                        j->grid.queries,
                        j->q.format.width,
                        j->out.format.width,
                        j->stint.first_item,
                        j->grid.items,
                        of.clip};
}

INLINE int stage_count(const projection *p) { return DIVIDE_UP(p->inputs, TILE_DEPTH); }

/* Where a tile, or a warp's part of one, starts in y. */
typedef struct {
    int batch, row, column;
} corner;

/* Tiles go down a band of this many, then across, then to the next band. So those that run at one time form a rough
 * square, and the band's x stays in the cache while the weight streams past. */
#define BAND 16

INLINE corner corner_of(const projection *p, uint tile)
{
    tile += p->first_tile;
    const uint down = DIVIDE_UP(p->tokens, TILE_ROWS), band_tiles = BAND * DIVIDE_UP(p->outputs, TILE_COLUMNS);
    const uint top = tile / band_tiles * BAND, within = tile % band_tiles;
    const uint height = min(p->batches * down - top, (uint)BAND), row = top + within % height;
    return (corner){row / down, row % down * TILE_ROWS, within / height * TILE_COLUMNS};
}
