/* Arguments from the fuzzer's bytes. Zeros, and the end of the input, give the usual value, so an empty input is a
 * valid call and each other byte bends it in one place. */
#ifndef FUZZ_DRAW_H
#define FUZZ_DRAW_H

#include <farattn/farattn.h>

#define SHAPE(batch, heads, tokens, dim) ((const int64_t[FAR_AXES]){batch, heads, tokens, dim})

void draw_from(const uint8_t *data, size_t size);

uint8_t draw_byte(void);
bool draw_flag(void);

/* The usual value, one near it, one at a limit, or any. */
int64_t draw_integer(int64_t usual);
double draw_real(double usual);
int draw_enum(int usual);

far_optional_int draw_optional_int(int64_t usual);
far_optional_real draw_optional_real(double usual);

/* A packed tensor in a buffer that just holds it, unless the input spoils any of that. */
far_tensor draw_tensor(far_type type, const int64_t shape[FAR_AXES]);
far_tensor draw_optional_tensor(far_type type, const int64_t shape[FAR_AXES]);

/* Whether all its elements do, worked out apart from the library. */
bool lies_in_its_buffer(const far_tensor *tensor);

/* What the tensors of a call have in common. */
typedef struct extents {
    far_type type, k_type;
    int64_t batch, heads, kv_heads, queries, keys, dim, v_dim;
} extents;

extents draw_extents(void);
far_rope draw_rope(const extents *e);
far_positions draw_positions(int64_t batch, int64_t tokens);

enum { MAX_PATTERNS = FAR_MAX_SPARSE_HEADS + 1 };

/* With all that it points to. */
typedef struct whole_attention {
    far_attention call;
    far_sequences sequences;
    far_rerope rerope;
    far_sparse sparse;
    far_pattern patterns[MAX_PATTERNS];
} whole_attention;

void draw_attention(extents e, whole_attention *whole);

/* The same without q, k, v and out. */
void draw_options(const extents *e, whole_attention *whole);

#endif
