/* Warpgroup products: D (64 x n, f32, in registers) = A (64 x 16) B (16 x n) + D. They run in the background, and
 * their registers must be left alone from the fence before them until the wait after them. */

/* PTX spells out an accumulator's registers one by one. These are the lists for n columns. */
#define REGISTERS_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define REGISTERS_32 REGISTERS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define REGISTERS_48 REGISTERS_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define REGISTERS_64 REGISTERS_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define REGISTERS_80 REGISTERS_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define REGISTERS_96 REGISTERS_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define REGISTERS_112 REGISTERS_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define REGISTERS_128 REGISTERS_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define REGISTERS_144 REGISTERS_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define REGISTERS_160 REGISTERS_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define REGISTERS_176 REGISTERS_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define REGISTERS_192 REGISTERS_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define REGISTERS_208 REGISTERS_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define REGISTERS_224 REGISTERS_208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define REGISTERS_240 REGISTERS_224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define REGISTERS_256 REGISTERS_240 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define EIGHT_COLUMNS(c, i) "+f"(c[i][0]), "+f"(c[i + 1][0]), "+f"(c[i][1]), "+f"(c[i + 1][1])
#define SIXTEEN_COLUMNS(c, i) EIGHT_COLUMNS(c, i), EIGHT_COLUMNS(c, i + 2)
#define OPERANDS_16(c) SIXTEEN_COLUMNS(c, 0)
#define OPERANDS_32(c) OPERANDS_16(c), SIXTEEN_COLUMNS(c, 4)
#define OPERANDS_48(c) OPERANDS_32(c), SIXTEEN_COLUMNS(c, 8)
#define OPERANDS_64(c) OPERANDS_48(c), SIXTEEN_COLUMNS(c, 12)
#define OPERANDS_80(c) OPERANDS_64(c), SIXTEEN_COLUMNS(c, 16)
#define OPERANDS_96(c) OPERANDS_80(c), SIXTEEN_COLUMNS(c, 20)
#define OPERANDS_112(c) OPERANDS_96(c), SIXTEEN_COLUMNS(c, 24)
#define OPERANDS_128(c) OPERANDS_112(c), SIXTEEN_COLUMNS(c, 28)
#define OPERANDS_144(c) OPERANDS_128(c), SIXTEEN_COLUMNS(c, 32)
#define OPERANDS_160(c) OPERANDS_144(c), SIXTEEN_COLUMNS(c, 36)
#define OPERANDS_176(c) OPERANDS_160(c), SIXTEEN_COLUMNS(c, 40)
#define OPERANDS_192(c) OPERANDS_176(c), SIXTEEN_COLUMNS(c, 44)
#define OPERANDS_208(c) OPERANDS_192(c), SIXTEEN_COLUMNS(c, 48)
#define OPERANDS_224(c) OPERANDS_208(c), SIXTEEN_COLUMNS(c, 52)
#define OPERANDS_240(c) OPERANDS_224(c), SIXTEEN_COLUMNS(c, 56)
#define OPERANDS_256(c) OPERANDS_240(c), SIXTEEN_COLUMNS(c, 60)

/* `inputs` names A and B. Unless %[add], D's old contents are ignored. */
#define WGMMA_TEXT(n, type, inputs, layouts) \
    SM_90A("{.reg .pred p; setp.ne.b32 p, %[add], 0; wgmma.mma_async.sync.aligned.m64n" QUOTE(n) "k16.f32." QUOTE( \
        type) "." QUOTE(type) " {" JOIN(REGISTERS_, n) "}, " inputs ", p, 1, 1, " layouts ";}")

/* A matrix's rows in local memory run along the product's depth, as Q's and K's do, or across it, as V's do. */
#define ALONG_DEPTH "0"
#define ACROSS_DEPTH "1"

#define WGMMA_FROM_MEMORY(n, type, d, adds, a_matrix, b_matrix) \
    PTX(WGMMA_TEXT(n, type, "%[a], %[b]", ALONG_DEPTH ", " ALONG_DEPTH) \
        : JOIN(OPERANDS_, n)(d) \
        : [add] "r"((int)(adds)), [a] "l"(a_matrix), [b] "l"(b_matrix))

#define WGMMA_FROM_REGISTERS(n, type, d, adds, a, b_matrix, b_layout) \
    PTX(WGMMA_TEXT(n, type, "{%[a0], %[a1], %[a2], %[a3]}, %[b]", b_layout) \
        : JOIN(OPERANDS_, n)(d) \
        : [add] "r"((int)(adds)), [a0] "r"(a[0]), [a1] "r"(a[1]), [a2] "r"(a[2]), [a3] "r"(a[3]), [b] "l"(b_matrix))

INLINE void wgmma_fence(void) { PTX(SM_90A("wgmma.fence.sync.aligned;") : : : "memory"); }
INLINE void wgmma_commit(void) { PTX(SM_90A("wgmma.commit_group.sync.aligned;") : : : "memory"); }
INLINE void wgmma_wait_all(void) { PTX(SM_90A("wgmma.wait_group.sync.aligned 0;") : : : "memory"); }
INLINE void wgmma_wait_all_but_last(void) { PTX(SM_90A("wgmma.wait_group.sync.aligned 1;") : : : "memory"); }

/* Describes a matrix that starts `offset` bytes into a tile of panels: see panels.cl. Distances are in 16-byte units.
 */
INLINE ulong wgmma_matrix(uint tile_units, uint offset, uint panel_bytes)
{
    const uint swizzle_128_bytes = 1u << 30, eight_rows = 8 * PANEL_ROW_BYTES / 16;
    return as_ulong((uint2)(tile_units + (offset / 16 | panel_bytes / 16 << 16), swizzle_128_bytes | eight_rows));
}
