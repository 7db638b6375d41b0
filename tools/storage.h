/* How a job keeps K and V on the device: in which type, and whether in pages. */
#ifndef STORAGE_H
#define STORAGE_H

#include "batch.h"
#include "runner.h"

enum { QUANTISED_BLOCK = 32 }; /* elements, in q8_0 and q4_0 */

typedef enum page_layout { DEFAULT_PAGES, TOKEN_MAJOR, HEAD_MAJOR, VLLM_PAGES } page_layout;

/* Zeroed, it keeps K and V as they are given. */
typedef struct kv_format {
    far_type type;
    int64_t page_size;
    page_layout layout; /* token-major by default */
    bool token_major;   /* of the tensors without pages, and of Q and the output too */
    bool v_in_k;        /* V is the first v_dim elements of each key */
} kv_format;

/* `v` is absent where V lies in K. */
typedef struct kv_pair {
    far_tensor k, v;
} kv_pair;

/* The keys stay on the device without pages too, so that results are judged without following a page table. */
typedef struct storage {
    kv_format format;
    int64_t v_dim;
    kv_pair given;
    kv_pair converted; /* with a type in the format */
    kv_pair pages;     /* with a page size; token-major ones have their heads and tokens swapped here */
    far_tensor slots, page_table;
} storage;

/* `a` has the shapes of batch_pack(). The owner allocates and frees the tensors. */
storage storage_describe(const kv_format *format, const batch *sequences, const far_attention *a);

/* Once the given K and V are there, makes the other forms. Pages are shuffled, and their unused slots hold NaN. */
outcome storage_fill(const storage *self, const batch *sequences, const runner *on);

/* The write into pages alone. `call` is the library's. */
outcome storage_write_pages(const storage *self, far_context *context, const far_call *call);

/* K and V in their stored type, without pages and with. */
kv_pair storage_plain(const storage *self);
kv_pair storage_paged(const storage *self);

/* The tensors that attention reads, as they were allocated. */
kv_pair storage_read_by_calls(const storage *self);

/* Counted in floating point, since a tensor that is only described may be of any size. */
double stored_bytes(const far_tensor *tensor);
double pair_bytes(const kv_pair *pair);

#endif
