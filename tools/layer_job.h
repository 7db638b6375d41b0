/* A job that is a whole layer, with a fused projection, a clip and no biases. Its width is heads x dim, so x and y take
 * the memory of the job's Q and output. */
#ifndef LAYER_JOB_H
#define LAYER_JOB_H

#include "job.h"

/* Wqkv, and after it the rows of the output projection. */
far_tensor layer_job_describe_weights(const far_attention *a);

/* Draws the weights, and makes the layer. */
outcome layer_job_open(job *work, runner *on, cl_uint seed);

outcome layer_job_enqueue(job *work);

double layer_job_projection_flops(const job *work);

/* The worst error of sampled rows of K, V and y. The reference cannot afford to project every token, so the layer is
 * run again to write its K and V into the job's, and y is judged over those. */
outcome layer_job_error(const job *work, const runner *on, double *worst);

#endif
