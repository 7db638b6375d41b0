/* A job is one attention problem on the device: its tensors, and the library calls that solve it. */
#ifndef JOB_H
#define JOB_H

#include "runner.h"

#include <farattn/rope.h>
#include <farattn/sparse.h>
#include <farattn/stages.h>
#include <farattn/stream_cache.h>

typedef enum job_method {
    ONE_CALL,      /* far_attend() */
    WITH_SCORES,   /* one stage of a window, then its key scores */
    MERGED_STAGES, /* causal attention as a window and its complement, in two states that are merged */
    CACHE_STEP,    /* one step of a streaming cache that has stored the keys before the queries */
    ROTATION,      /* far_rotate() from Q to the output; there are no keys */
    BUFFER_COPY,   /* OpenCL's own copy from Q to the output, which is the yardstick of a rotation */
} job_method;

/* Tensors are described first, by type and shape, so that a job can be sized before it is allocated. */
typedef struct job {
    job_method method;
    far_attention attention;
    far_sparse sparse; /* a copy of the attention's, which points here once allocated */
    far_state states[2];
    far_tensor scores;
    far_stream_cache *cache;
    far_report report; /* of the attention call */
} job;

typedef struct job_size {
    double bytes, largest_buffer;
} job_size;

size_t packed_bytes(const far_tensor *tensor);

/* Describes the output, of Q's type, and whatever else the method needs beside the attention's Q, K and V. */
job job_describe(job_method method, const far_attention *attention, bool with_lse);

job_size job_measure_size(job described);

/* Free the job whatever the outcome, and do not move it until then. */
outcome job_allocate(job *self, const runner *on);
void job_free(job *self);

/* Undoes what earlier runs have changed, so that the next does the same work. It is no part of a run's time. */
outcome job_rewind(job *self);

outcome job_enqueue(job *self, runner *on);

#endif
