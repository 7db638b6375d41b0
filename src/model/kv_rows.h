/* Keys with their values, which a cache always handles together. */
#ifndef FAR_MODEL_KV_ROWS_H
#define FAR_MODEL_KV_ROWS_H

#include <farattn/kv_cache.h>

/* The indices from `first` up to, but without, `end`. */
typedef struct far_range {
    int64_t first, end;
} far_range;

static inline int64_t far_range_size(far_range range) { return range.end - range.first; }
static inline far_range far_range_from(int64_t first, int64_t count) { return (far_range){first, first + count}; }

/* The same range, counted from `origin`. */
static inline far_range far_range_within(far_range range, int64_t origin)
{
    return (far_range){range.first - origin, range.end - origin};
}

static inline uint64_t far_packed_bytes(const far_tensor *tensor)
{
    return far_type_bytes(tensor->type, far_tensor_elements(tensor));
}

/* v is absent if it lies in k. */
typedef struct far_kv_rows {
    far_tensor k, v;
} far_kv_rows;

/* Packed rows of the cache's types, without buffers. */
far_kv_rows far_kv_rows_shaped(const far_kv_cache_options *options, int64_t heads, int64_t tokens);

far_kv_rows far_kv_rows_slice(far_kv_rows rows, int axis, far_range range);
uint64_t far_kv_rows_bytes(const far_kv_rows *rows);

/* The attention's v, also where it lies in k. */
far_tensor far_kv_values(const far_kv_cache_options *options, const far_kv_rows *rows);

typedef enum far_kv_place { FAR_ON_DEVICE, FAR_ON_HOST } far_kv_place;

/* Gives shaped rows their buffers: both, or on failure neither. */
far_status far_kv_rows_alloc(far_context *context, far_kv_place place, far_kv_rows *rows);
void far_kv_rows_free(far_kv_rows *rows);

/* Gives a shaped tensor a buffer with these contents. Unlike an upload, it does not wait for the context's queue. */
far_status far_kv_constant(far_context *context, const void *contents, far_tensor *tensor);

#endif
