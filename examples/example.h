/* What the examples share: stopping at an error, making up inputs, and checking results. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <farattn/farattn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(bool condition, const char *otherwise)
{
    if (!condition) {
        fprintf(stderr, "error: %s\n", otherwise);
        exit(EXIT_FAILURE);
    }
}

/* Stops unless a call of the library succeeded. */
static inline void check(far_status status) { require(status == FAR_OK, far_error_message()); }

static inline void *allocate(int64_t count, size_t size)
{
    void *memory = calloc((size_t)count, size);
    require(memory != NULL, "the host is out of memory");
    return memory;
}

/* Numbers between -2 and 2, the same in every run. The caller frees them. */
static inline float *random_floats(int64_t count)
{
    static uint32_t state = 1;
    float *numbers = allocate(count, sizeof *numbers);
    for (int64_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        numbers[i] = (float)(state >> 16) / 16384 - 2;
    }
    return numbers;
}

static inline far_tensor new_tensor(far_context *context, far_type type, const int64_t shape[FAR_AXES])
{
    far_tensor tensor;
    check(far_tensor_alloc(context, type, shape, &tensor));
    return tensor;
}

static inline far_tensor random_tensor(far_context *context, const int64_t shape[FAR_AXES])
{
    const far_tensor tensor = new_tensor(context, FAR_F16, shape);
    float *numbers = random_floats(far_tensor_elements(&tensor));
    check(far_tensor_upload(context, &tensor, FAR_F32, numbers));
    free(numbers);
    return tensor;
}

/* The caller frees the copy. */
static inline float *download(far_context *context, far_tensor tensor)
{
    float *copy = allocate(far_tensor_elements(&tensor), sizeof *copy);
    check(far_tensor_download(context, &tensor, FAR_F32, copy));
    return copy;
}

/* Whether two results differ by no more than f16 accounts for: its values near 2 are 0.001 apart. */
static inline bool close_enough(const float *a, const float *b, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (!(fabsf(a[i] - b[i]) <= 0.002F))
            return false;
    return true;
}

static inline bool tensors_agree(far_context *context, far_tensor a, far_tensor b)
{
    float *host_a = download(context, a), *host_b = download(context, b);
    const bool agree = close_enough(host_a, host_b, far_tensor_elements(&a));
    free(host_a);
    free(host_b);
    return agree;
}

/* One query's attention, from the definition. */
static inline void attend_on_host(const float *query, const float *k, const float *v, int64_t keys, int64_t dim,
                                  float *out)
{
    double sums[FAR_MAX_DIM] = {0}, total = 0;
    for (int64_t key = 0; key < keys; key++) {
        double score = 0;
        for (int64_t d = 0; d < dim; d++)
            score += (double)query[d] * k[key * dim + d];
        const double weight = exp(score / sqrt((double)dim));
        total += weight;
        for (int64_t d = 0; d < dim; d++)
            sums[d] += weight * v[key * dim + d];
    }
    for (int64_t d = 0; d < dim; d++)
        out[d] = (float)(sums[d] / total);
}

/* Stops unless `out` holds causal attention over q, k and v, which have one head dim. */
static inline void verify_causal(far_context *context, far_tensor q, far_tensor k, far_tensor v, far_tensor out)
{
    const int64_t queries = q.shape[FAR_TOKENS], keys = k.shape[FAR_TOKENS], dim = q.shape[FAR_DIM];
    const int64_t group = q.shape[FAR_HEADS] / k.shape[FAR_HEADS];
    float *host_q = download(context, q), *host_k = download(context, k), *host_v = download(context, v);
    float *host_out = download(context, out);
    for (int64_t row = 0; row < far_tensor_elements(&q) / dim; row++) {
        const int64_t kv_start = row / queries / group * keys * dim, seen = keys - queries + row % queries + 1;
        float expected[FAR_MAX_DIM];
        attend_on_host(host_q + row * dim, host_k + kv_start, host_v + kv_start, seen, dim, expected);
        require(close_enough(host_out + row * dim, expected, dim), "the device and the host disagree");
    }
    free(host_q);
    free(host_k);
    free(host_v);
    free(host_out);
}

#endif
