#include "choices.h"

#include "integers.h"

#include <stdlib.h>

reference_list lists_of_head(const host_lists *lists, int64_t head)
{
    if (!lists->entries)
        return (reference_list){0};
    return (reference_list){lists->entries + head * lists->per_head * lists->length, lists->length};
}

const far_pattern *pattern_of_head(const far_sparse *sparse, int64_t head)
{
    return &sparse->patterns[head % sparse->pattern_count];
}

static outcome download_lists(host_lists *lists, far_context *context, const far_tensor *tensor)
{
    const int64_t elements = far_tensor_elements(tensor);
    *lists = (host_lists){allocate(elements, sizeof(int32_t)), tensor->shape[FAR_TOKENS], tensor->shape[FAR_DIM]};
    return lists->entries ? from_library(far_tensor_download(context, tensor, tensor->type, lists->entries)) : FAILED;
}

/* The mask's bytes arrive at the start of the lists, so they are widened from the back. */
static outcome download_mask_as_lists(host_lists *lists, far_context *context, const far_tensor *mask)
{
    TRY(download_lists(lists, context, mask));
    const unsigned char *kept = (const unsigned char *)lists->entries;
    for (int64_t i = far_tensor_elements(mask) - 1; i >= 0; i--)
        lists->entries[i] = kept[i] ? (int32_t)(i % lists->length) : -1;
    return DONE;
}

/* The library leaves the lists of other kinds of head as they are, so all start empty. */
static outcome allocate_lists(far_context *context, const far_attention *a, int64_t per_head, int64_t length,
                              far_tensor *lists)
{
    const int64_t shape[] = {a->q.shape[FAR_BATCH], a->q.shape[FAR_HEADS], per_head, length};
    TRY(from_library(far_tensor_alloc(context, FAR_I32, shape, lists)));
    const size_t bytes = (size_t)far_tensor_elements(lists) * sizeof(int32_t);
    const int32_t none = -1;
    return bytes == 0 ? DONE
                      : from_opencl(clEnqueueFillBuffer(far_context_queue(context), lists->buffer, &none, sizeof none,
                                                        0, bytes, 0, NULL, NULL),
                                    "emptying lists");
}

static outcome download_lines(choices *self, far_context *context, const far_lines *lines)
{
    TRY(download_lists(&self->columns, context, &lines->columns));
    return download_lists(&self->offsets, context, &lines->offsets);
}

static outcome fetch_lines(choices *self, far_context *context, const far_attention *a, far_lines *estimated)
{
    if (a->sparse->lines.columns.type != FAR_NO_TYPE)
        return download_lines(self, context, &a->sparse->lines);

    const far_line_counts most = far_count_lines(a->sparse->patterns, a->sparse->pattern_count, a->k.shape[FAR_TOKENS]);
    if (most.columns == 0)
        return DONE;
    TRY(allocate_lists(context, a, 1, most.columns, &estimated->columns));
    TRY(allocate_lists(context, a, 1, most.offsets, &estimated->offsets));
    TRY(from_library(far_estimate_lines(context, a, estimated, NULL)));
    return download_lines(self, context, estimated);
}

static int64_t blocks_of(const far_tensor *tensor, const far_pattern *pattern)
{
    const int64_t size = reference_block_size(pattern);
    return (tensor->shape[FAR_TOKENS] + size - 1) / size;
}

static outcome fetch_blocks(choices *self, far_context *context, const far_attention *a, far_tensor *selected)
{
    const far_sparse *sparse = a->sparse;
    if (sparse->block_list.type != FAR_NO_TYPE)
        return download_lists(&self->blocks, context, &sparse->block_list);
    if (sparse->block_mask.type != FAR_NO_TYPE)
        return download_mask_as_lists(&self->blocks, context, &sparse->block_mask);

    const far_pattern *widest = sparse->patterns;
    for (int64_t i = 1; i < sparse->pattern_count; i++)
        if (sparse->patterns[i].blocks > widest->blocks)
            widest = &sparse->patterns[i];
    if (widest->blocks == 0)
        return DONE;
    TRY(allocate_lists(context, a, blocks_of(&a->q, widest), smaller(widest->blocks, blocks_of(&a->k, widest)),
                       selected));
    TRY(from_library(far_select_blocks(context, a, selected, NULL)));
    return download_lists(&self->blocks, context, selected);
}

outcome choices_fetch(choices *self, far_context *context, const far_attention *attention)
{
    if (attention->q.shape[FAR_TOKENS] == 0)
        return DONE;
    far_lines estimated = {0};
    far_tensor selected = {0};
    outcome result = fetch_lines(self, context, attention, &estimated);
    if (result == DONE)
        result = fetch_blocks(self, context, attention, &selected);
    far_tensor_free(&estimated.columns);
    far_tensor_free(&estimated.offsets);
    far_tensor_free(&selected);
    return result;
}

void choices_free(choices *self)
{
    free(self->columns.entries);
    free(self->offsets.entries);
    free(self->blocks.entries);
    *self = (choices){0};
}
