/* Random inputs, made on the device. */
#ifndef NORMAL_H
#define NORMAL_H

#include "runner.h"

#include <farattn/tensor.h>

/* Fills a tensor from far_tensor_alloc(), which has elements, with unit normal values that depend on the seed alone. */
outcome fill_normal(runner *on, const far_tensor *tensor, cl_uint seed);

#endif
