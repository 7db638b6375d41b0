/* A device tensor with a copy on the host, set in NaN on all sides. A kernel that reads outside it spoils its result,
 * and one that writes outside it fails the test. Transfers use plain OpenCL, not the library under test. */
#ifndef TESTS_ARRAY_H
#define TESTS_ARRAY_H

#include <farattn/tensor.h>

#define SHAPE(batch, heads, tokens, dim) ((const int64_t[FAR_AXES]){batch, heads, tokens, dim})

/* What stands for NaN in an i32 array. It is a sensible line or block, so that reading it spoils a result too. */
enum { LIST_POISON = 2 };

typedef enum array_layout {
    PADDED,      /* [batch, heads, tokens, dim], with a gap after each row, head and batch item */
    PACKED,      /* no gaps, and strides left as zeros */
    TOKEN_MAJOR, /* [batch, tokens, heads, dim] */
    TRANSPOSED,  /* [batch, heads, dim, tokens] */
    ODD_OFFSET,  /* aligned to an element and no more */
    ODD_STRIDES,
    SPREAD, /* every other element */
    SUB_BUFFER,
    SAME_BATCH, /* broadcast along that axis */
    SAME_HEADS,
    SAME_TOKENS,
    SAME_DIM,
    VLLM_KEYS, /* pages as far_sequences.vllm_layout has them */
    VLLM_VALUES,
} array_layout;

typedef struct test_array {
    const char *name;
    far_tensor tensor;
    union { /* packed */
        float *values;
        int32_t *entries; /* of i32 and bool arrays */
    };
    struct array_memory *memory;
} test_array;

/* The elements start as NaN too. */
test_array array_create(const char *name, far_type type, const int64_t shape[FAR_AXES], array_layout layout);

/* A part of an array, in the same buffer. */
test_array array_slice(const char *name, const test_array *whole, int axis, int64_t first, int64_t count);

/* Sends `values` to the device, and replaces them by what it holds after rounding and broadcasting. */
void array_write(const test_array *array);

/* Fetches `values`, and fails the test if anything around the elements has changed. */
void array_read(const test_array *array);

/* Makes every element NaN again. */
void array_poison(const test_array *array);

/* Gives every element of a float array one value, on the device too. */
void array_fill(const test_array *array, float value);

typedef struct token_place {
    int64_t batch, token;
} token_place;

/* Copies tokens of every head, bit for bit, into what `to` should hold. It changes neither `values` nor the device:
 * follow it with array_send(), or with expect_untouched() if the device was to make the same copy. */
void array_copy_tokens(const test_array *to, token_place target, const test_array *from, token_place source,
                       int64_t count);
void array_send(const test_array *array);

bool is_quantised(far_type type);

/* Fails the test if any byte has changed since the array was last written or read. */
void expect_untouched(const test_array *array);

/* Adds the bytes that the device holds, in and around the array, to a hash. */
uint64_t array_fingerprint(uint64_t so_far, const test_array *array);

/* The strides, also of a tensor that leaves them as zeros. */
int64_t stride_of(const far_tensor *tensor, int axis);

/* Rows count through batch, heads and tokens. */
int64_t array_rows(const test_array *array);
float *array_row(const test_array *array, int64_t batch, int64_t head, int64_t token);

/* Like array_row(), but an axis of length 1 serves every index. A nameless array gives NULL. */
float *broadcast_row(const test_array *array, int64_t batch, int64_t head, int64_t token);

/* Names an index into `values`, for a message. */
const char *array_place(const test_array *array, size_t index);

/* The size of `values`. */
size_t array_bytes(const test_array *array);

#endif
