/* The options that say how K and V are stored. */
#ifndef STORAGE_OPTIONS_H
#define STORAGE_OPTIONS_H

#include "storage.h"

/* Its settings are a kv_format. */
extern const option_spec storage_options[];

bool fits_vllm_pages(const kv_format *format);

/* Refuses a format that contradicts itself, or cannot hold rows of these lengths. */
outcome storage_options_agree(const kv_format *format, int64_t dim, int64_t v_dim);

#endif
