/* Rows that a product cannot take as they are pass through working memory, a piece at a time. For CLBlast all do, so it
 * meets no tensor that the core has not checked, and the way back adds the bias and clamps. */
#include "model/layer_product.h"

#include "model/gemm.h"
#include "runtime/error.h"

#include <math.h>

/* CLBlast rearranges the weight for each product, which is a few percent of the time of one with this many rows.
 * A watchdog may ask for fewer, but below a whole tile of CLBlast's they would end no sooner. */
enum { PIECE_ROWS = 2048, TILE_ROWS = 128 };

enum { ROW_ALIGNMENT = 16 };

/* As the core does, this counts in the address of memory that the app lent to the buffer. */
static bool starts_aligned(const far_tensor *rows)
{
    void *host = NULL;
    if (rows->buffer)
        clGetMemObjectInfo(rows->buffer, CL_MEM_HOST_PTR, sizeof host, (void *)&host, NULL);
    return ((uintptr_t)host + rows->offset) % ROW_ALIGNMENT == 0;
}

bool far_suits_tensor_cores(const far_layer *layer, const far_tensor *rows)
{
    const far_tensor view = far_with_strides(*rows);
    bool suits = view.type == layer->type && starts_aligned(&view) && view.strides[FAR_DIM] == 1;
    for (int axis = 0; axis < FAR_DIM; axis++)
        suits &= view.shape[axis] <= 1 || far_type_bytes(view.type, view.strides[axis]) % ROW_ALIGNMENT == 0;
    return suits;
}

static bool is_staged(const far_layer *layer, const far_tensor *rows)
{
    return !layer->on_tensor_cores || !far_suits_tensor_cores(layer, rows);
}

/* The chain's report is to name the attention's path and tiles. */
static far_status on_tensor_cores(far_chain *chain, const far_projection *projection)
{
    const far_status status = far_linear(chain->context, projection, far_chain_next(chain));
    chain->latest_report.path = FAR_PATH_AUTO;
    return far_chain_link(chain, status);
}

/* How many rows CLBlast can multiply by a weight within the context's max_launch_ms. */
static double rows_in_time(const far_context *context, const far_tensor *weight)
{
    return far_context_launch_flops(context) / (2 * (double)far_tensor_elements(weight));
}

static far_status enqueue_gemm(const void *gemm, cl_event after, cl_event *done)
{
    return far_gemm_enqueue(gemm, after, done);
}

static far_status enqueue_long_gemm(const void *gemm, cl_event after, cl_event *done)
{
    FAR_TRY(enqueue_gemm(gemm, after, done));
    return far_opencl(clFlush(((const far_gemm *)gemm)->queue), "flush the queue");
}

static far_status by_clblast(far_layer_memory *memory, far_chain *chain, const far_projection *p)
{
    far_gemm gemm = {
        .queue = far_context_queue(chain->context),
        .rows = (size_t)(p->x.shape[FAR_BATCH] * p->x.shape[FAR_TOKENS]),
        .inputs = (size_t)p->x.shape[FAR_DIM],
        .outputs = (size_t)p->y.shape[FAR_DIM],
        .x = p->x.buffer,
        .weight = p->weight.buffer,
        .y = p->y.buffer,
        .weight_offset = (size_t)(p->weight.offset / sizeof(float)),
    };
    if (chain->whole.prepare) {
        size_t bytes = 0;
        memory->used_clblast = true;
        FAR_TRY(far_gemm_prepare(&gemm, &bytes));
        FAR_TRY(far_make_room(memory, FAR_ROOM_CLBLAST, bytes));
    }
    gemm.temporary = memory->rooms[FAR_ROOM_CLBLAST].buffer;
    const bool is_long = (double)gemm.rows >= FAR_UNFLUSHED_SHARE * rows_in_time(chain->context, &p->weight);
    return far_chain_foreign(chain, is_long ? enqueue_long_gemm : enqueue_gemm, &gemm);
}

static far_status convert(far_chain *chain, far_normalisation conversion)
{
    conversion.norm = FAR_NO_NORM;
    return far_chain_link(chain, far_normalise(chain->context, &conversion, far_chain_next(chain)));
}

static far_status stage(const far_layer *layer, far_room room, const far_tensor *rows, far_tensor *staged)
{
    return far_rows_in(layer->memory, room, far_product_type(layer), rows, rows->shape[FAR_DIM], staged);
}

static far_status project_piece(const far_layer *layer, far_chain *chain, const far_projection *piece)
{
    far_projection staged = *piece;
    if (is_staged(layer, &piece->x)) {
        FAR_TRY(stage(layer, FAR_ROOM_STAGED_X, &piece->x, &staged.x));
        FAR_TRY(convert(chain, (far_normalisation){piece->x, staged.x}));
    }
    if (!is_staged(layer, &piece->y))
        return on_tensor_cores(chain, &staged);

    FAR_TRY(stage(layer, FAR_ROOM_STAGED_Y, &piece->y, &staged.y));
    if (layer->on_tensor_cores) {
        FAR_TRY(on_tensor_cores(chain, &staged));
        return convert(chain, (far_normalisation){staged.y, piece->y});
    }
    FAR_TRY(by_clblast(layer->memory, chain, &staged));
    return convert(chain, (far_normalisation){staged.y, piece->y, .input_bias = piece->bias, .clip = piece->clip});
}

static far_projection cut(far_projection projection, int axis, int64_t first, int64_t most)
{
    const int64_t count = far_min(most, projection.x.shape[axis] - first);
    projection.x = far_tensor_slice(projection.x, axis, first, count);
    projection.y = far_tensor_slice(projection.y, axis, first, count);
    return projection;
}

far_status far_project(const far_layer *layer, far_chain *chain, const far_projection *projection)
{
    const int64_t *shape = projection->x.shape;
    if (!far_tensor_elements(&projection->x))
        return FAR_OK;
    if (!is_staged(layer, &projection->x) && !is_staged(layer, &projection->y))
        return on_tensor_cores(chain, projection);

    const int64_t width = far_max(shape[FAR_DIM], projection->y.shape[FAR_DIM]);
    const double timely = layer->on_tensor_cores ? PIECE_ROWS : rows_in_time(chain->context, &projection->weight);
    const int64_t tiles = far_max((int64_t)fmin(timely, PIECE_ROWS) / TILE_ROWS, 1);
    const int64_t rows = far_min(tiles * TILE_ROWS, FAR_GEMM_MAX_ACTIVATIONS / width);
    const int64_t items = far_max(rows / shape[FAR_TOKENS], 1);
    for (int64_t item = 0; item < shape[FAR_BATCH]; item += items)
        for (int64_t token = 0; token < shape[FAR_TOKENS]; token += rows) {
            const far_projection piece = cut(cut(*projection, FAR_BATCH, item, items), FAR_TOKENS, token, rows);
            FAR_TRY(project_piece(layer, chain, &piece));
        }
    return FAR_OK;
}
