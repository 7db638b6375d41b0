/* The files of cl/, and the kernels that are made of them. */
#ifndef FAR_SOURCE_H
#define FAR_SOURCE_H

#include "runtime/kernel.h"
#include "runtime/text.h"

#define FAR_FILES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* `names` ends in NULL. */
void far_source_add(far_text *source, const char *const *names);

/* Builds `source`, which it frees, as the recipe's. */
far_status far_source_build(far_context *context, const void *key, size_t key_size, far_text *source, far_recipe recipe,
                            far_kernel **kernel);

/* FAR_UNSUPPORTED, with the reason, if the device has refused the kernel. */
far_status far_kernel_usable(const far_kernel *kernel);

#endif
