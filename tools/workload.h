/* A workload is the recipe for a job on random inputs. */
#ifndef WORKLOAD_H
#define WORKLOAD_H

#include "measurement.h"
#include "random_lines.h"
#include "sparse_options.h"
#include "tensor_file.h"

typedef struct workload_shape {
    int64_t batch, heads, kv_heads, queries, keys, dim;
    int64_t v_dim; /* 0 for `dim` */
} workload_shape;

typedef struct workload { /* NOLINT(clang-analyzer-optin.performance.Padding): in the order of a row */
    const char *name;     /* NULL ends a table */
    workload_shape shape;
    far_type type;
    far_attention options; /* without tensors */
    job_method method;
    far_path path;                /* forced, unless FAR_PATH_AUTO */
    line_recipe lines;            /* optional: given lines, drawn at random */
    const sparse_settings *files; /* optional: the user's lines or blocks */
    const tensor_file *mask;      /* optional: the user's, which `options` describes */
    kv_format format;
    cache_recipe kv_cache;
    batch_lengths lengths; /* its seed is the workload's */
    cl_uint seed;
    bool structured;   /* Q and K come from fill_structured(), and are otherwise unit normal like V */
    bool against_read; /* its share is of the bandwidth of a streaming read */
    bool causal_by_bias, with_sink_logits, with_position_ids;
    bool unfused; /* also times that baseline */
} workload;

enum { MAX_SEED = 1000000 };

/* Its options, with Q, K and V described as a padded batch. */
far_attention workload_attention(const workload *self);

/* Whether its options are at most a scale and a band, which is all that a layer job and the unfused baseline take. */
bool workload_is_plain(const workload *self);

job workload_describe(const workload *self);

outcome workload_measure(const workload *self, runner *on, job_timer *timer, measurement *result);

/* Without checking the result. */
outcome workload_time(const workload *self, runner *on, job_timer *timer, double *ms);

/* About how long one run takes, found in a fraction of a second by running it on fewer tokens. A sparse
 * workload takes less, as its share shrinks with the length. */
outcome workload_estimate(const workload *self, runner *on, double *ms);

#endif
