#include "engine/source.h"

#include <stdlib.h>
#include <string.h>

extern const struct embedded_file {
    const char *name, *text;
} far_kernel_files[];

void far_source_add(far_text *source, const char *const *names)
{
    for (; *names; names++) {
        const struct embedded_file *file = far_kernel_files;
        while (strcmp(file->name, *names) != 0)
            file++;
        far_text_print(source, "#line 1 \"%s\"\n%s", file->name, file->text);
    }
}

far_status far_source_build(far_context *context, const void *key, size_t key_size, far_text *source, far_recipe recipe,
                            far_kernel **kernel)
{
    recipe.source = source->bytes;
    const far_status status =
        source->failed ? FAR_NO_HOST_MEMORY() : far_kernel_add(context, key, key_size, &recipe, kernel);
    free(source->bytes);
    return status;
}

far_status far_kernel_usable(const far_kernel *kernel)
{
    if (kernel->refused)
        return FAR_FAIL(FAR_UNSUPPORTED, "the device refused %s: %s", kernel->description, kernel->refusal);
    return FAR_OK;
}
