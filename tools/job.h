/* A job is one attention problem on the device: its tensors, and the library calls that solve it. */
#ifndef JOB_H
#define JOB_H

#include "storage.h"
#include "unfused.h"

#include <farattn/kv_cache.h>
#include <farattn/layer.h>
#include <farattn/rope.h>
#include <farattn/sparse.h>
#include <farattn/stages.h>
#include <farattn/stream_cache.h>

typedef enum job_method {
    ONE_CALL,      /* far_attend() */
    WITH_SCORES,   /* one stage of a window, then its key scores */
    MERGED_STAGES, /* causal attention as a window and its complement, in two states that are merged */
    CACHE_STEP,    /* one step of a streaming cache that has stored the keys before the queries */
    KV_CACHE_STEP, /* likewise of a managed cache */
    LAYER,         /* see layer_job.h */
    UNFUSED,       /* see unfused.h; it is the yardstick of ONE_CALL */
    ROTATION,      /* far_rotate() from Q to the output; there are no keys */
    BUFFER_COPY,   /* OpenCL's own copy from Q to the output, which is the yardstick of a rotation */
    PAGE_WRITE,    /* far_write_kv() of all the keys into their pages */
    BUFFER_READ,   /* a kernel that only reads the given K and V, which is the yardstick of a decode */
} job_method;

/* What kind of managed cache, as in far_kv_cache_options. */
typedef struct cache_recipe {
    uint64_t device_budget;
    far_snap_options snap;
} cache_recipe;

/* Tensors are described first, by type and shape, so that a job can be sized before it is allocated. */
typedef struct job {
    job_method method;
    far_attention attention; /* without sequences or pages; its K and V are views of the storage */
    far_sparse sparse;       /* a copy of the attention's, which points here once allocated */
    far_rerope rerope;       /* likewise */
    batch sequences;
    far_sequences lists;
    storage kv;
    far_state states[2];
    far_tensor scores;
    far_stream_cache *cache;
    cache_recipe kv_cache_options;
    far_kv_cache *kv_cache;
    far_tensor weights;
    far_layer *layer;
    unfused baseline;
    bool causal_by_bias; /* the bias says what `causal` does, and the call is given only the bias */
    far_report report;   /* of the attention call */
} job;

typedef struct job_size {
    double bytes, largest_buffer;
} job_size;

typedef struct job_recipe {
    job_method method;
    kv_format format;
    batch_lengths lengths;
    bool with_lse, with_baseline, causal_by_bias, with_position_ids;
    cache_recipe kv_cache;
} job_recipe;

/* Describes the output, of Q's type, and whatever else the recipe needs beside the attention's Q, K and V, whose shapes
 * are those of a padded batch. */
job job_describe(const job_recipe *recipe, const far_attention *attention);

bool job_has_sequences(const job *self);

job_size job_measure_size(job described);

/* Free the job whatever the outcome, and do not move it until then. */
outcome job_allocate(job *self, const runner *on);
void job_free(job *self);

/* Once the given K and V are there, stores them as the recipe says. */
outcome job_store(const job *self, const runner *on);

/* Undoes what earlier runs have changed, so that the next does the same work. It is no part of a run's time. */
outcome job_rewind(job *self);

outcome job_enqueue(job *self, runner *on);

/* The far_attend() of ONE_CALL, whatever the job's method. */
outcome job_attend(job *self, far_context *context);

#endif
