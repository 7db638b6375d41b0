#include "array.h"

#include "lifetime.h"
#include "rig.h"

#include <string.h>

/* These 16 bits are a NaN in f16, in bf16 and, twice over, in f32. In the last two they signal, so a stray result that
 * was computed from them differs from them. */
enum { POISON = 0x7fa5 };

enum { GUARD_BYTES = 4096, ALIGNED_GAP = 8 };

typedef struct array_memory {
    cl_mem buffer;
    size_t bytes;
    size_t origin;        /* of the sub-buffer, if the tensor lies in one */
    unsigned char *image; /* what the buffer should hold */
} array_memory;

int64_t stride_of(const far_tensor *tensor, int axis)
{
    int64_t packed = 1;
    bool given = false;
    for (int other = 0; other < FAR_AXES; other++) {
        given |= tensor->strides[other] != 0;
        packed *= other > axis ? tensor->shape[other] : 1;
    }
    return given ? tensor->strides[axis] : packed;
}

int64_t array_rows(const test_array *array)
{
    const int64_t *shape = array->tensor.shape;
    return shape[FAR_BATCH] * shape[FAR_HEADS] * shape[FAR_TOKENS];
}

float *array_row(const test_array *array, int64_t batch, int64_t head, int64_t token)
{
    const int64_t *shape = array->tensor.shape;
    return array->values + ((batch * shape[FAR_HEADS] + head) * shape[FAR_TOKENS] + token) * shape[FAR_DIM];
}

float *broadcast_row(const test_array *array, int64_t batch, int64_t head, int64_t token)
{
    const int64_t *shape = array->tensor.shape;
    if (!array->name)
        return NULL;
    return array_row(array, shape[FAR_BATCH] > 1 ? batch : 0, shape[FAR_HEADS] > 1 ? head : 0,
                     shape[FAR_TOKENS] > 1 ? token : 0);
}

static size_t element_count(const test_array *array)
{
    return (size_t)(array_rows(array) * array->tensor.shape[FAR_DIM]);
}

size_t array_bytes(const test_array *array) { return element_count(array) * sizeof(float); }

/* Sets the strides, and returns the elements that they span. */
static int64_t lay_out(far_tensor *tensor, array_layout layout)
{
    static const int usual[] = {FAR_DIM, FAR_TOKENS, FAR_HEADS, FAR_BATCH};
    static const int token_major[] = {FAR_DIM, FAR_HEADS, FAR_TOKENS, FAR_BATCH};
    static const int transposed[] = {FAR_TOKENS, FAR_DIM, FAR_HEADS, FAR_BATCH};
    const int *inner_first = layout == TOKEN_MAJOR ? token_major : layout == TRANSPOSED ? transposed : usual;
    const int64_t gap = layout == PACKED ? 0 : layout == ODD_STRIDES ? 1 : ALIGNED_GAP;

    int64_t span = layout == SPREAD ? 2 : 1;
    for (int i = 0; i < FAR_AXES; i++) {
        const int axis = inner_first[i];
        const bool broadcast = (int)layout - SAME_BATCH == axis;
        tensor->strides[axis] = broadcast || layout == PACKED ? 0 : span;
        span *= tensor->shape[axis] + (i == 0 ? gap : gap > 0);
    }
    return span;
}

static void poison(const array_memory *memory, far_type type)
{
    const uint32_t word = type == FAR_I32 ? LIST_POISON : POISON * 0x10001U;
    for (size_t at = 0; at + sizeof word <= memory->bytes; at += sizeof word)
        memcpy(memory->image + at, &word, sizeof word);
}

static void send_image(const array_memory *memory)
{
    expect_cl(clEnqueueWriteBuffer(rig.queue, memory->buffer, CL_TRUE, 0, memory->bytes, memory->image, 0, NULL, NULL));
}

static unsigned char *fetch_image(const array_memory *memory)
{
    unsigned char *image = test_memory(memory->bytes, 1);
    expect_cl(clEnqueueReadBuffer(rig.queue, memory->buffer, CL_TRUE, 0, memory->bytes, image, 0, NULL, NULL));
    return image;
}

static cl_mem sub_buffer(array_memory *memory)
{
    memory->origin = GUARD_BYTES;
    const cl_buffer_region region = {memory->origin, memory->bytes - memory->origin};
    cl_int error = CL_SUCCESS;
    cl_mem buffer = clCreateSubBuffer(memory->buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &error);
    expect_cl(error);
    release_buffer_later(buffer);
    return buffer;
}

test_array array_create(const char *name, far_type type, const int64_t shape[FAR_AXES], array_layout layout)
{
    const size_t size = far_type_size(type);
    test_array made = {.name = name,
                       .tensor = {.type = type, .offset = GUARD_BYTES + (layout == ODD_OFFSET ? size : 0)}};
    memcpy(made.tensor.shape, shape, sizeof made.tensor.shape);
    made.values = test_memory(element_count(&made), sizeof(float));

    array_memory *memory = made.memory = test_memory(1, sizeof *memory);
    memory->bytes = (size_t)lay_out(&made.tensor, layout) * size + (size_t)3 * GUARD_BYTES;
    memory->image = test_memory(memory->bytes, 1);
    memory->buffer = buffer_create(rig.opencl, CL_MEM_READ_WRITE, memory->bytes);

    made.tensor.buffer = layout == SUB_BUFFER ? sub_buffer(memory) : memory->buffer;
    array_poison(&made);
    return made;
}

test_array array_heads(const char *name, const test_array *whole, int64_t first, int64_t count)
{
    test_array part = {name, far_tensor_slice(whole->tensor, FAR_HEADS, first, count), .memory = whole->memory};
    part.values = test_memory(element_count(&part), sizeof(float));
    return part;
}

void array_poison(const test_array *array)
{
    poison(array->memory, array->tensor.type);
    send_image(array->memory);
}

typedef enum copy_direction { INTO_IMAGE, OUT_OF_IMAGE } copy_direction;

static void copy_elements(const test_array *array, copy_direction direction, unsigned char *image,
                          unsigned char *packed)
{
    const far_tensor *tensor = &array->tensor;
    const int64_t *shape = tensor->shape;
    const size_t size = far_type_size(tensor->type);
    const int64_t batch_stride = stride_of(tensor, FAR_BATCH), head_stride = stride_of(tensor, FAR_HEADS);
    const int64_t token_stride = stride_of(tensor, FAR_TOKENS), dim_stride = stride_of(tensor, FAR_DIM);
    const int64_t run = dim_stride == 1 ? shape[FAR_DIM] : 1;

    for (int64_t row = 0; row < array_rows(array); row++) {
        const int64_t heads = row / shape[FAR_TOKENS];
        const int64_t first = heads / shape[FAR_HEADS] * batch_stride + heads % shape[FAR_HEADS] * head_stride +
                              row % shape[FAR_TOKENS] * token_stride;
        for (int64_t d = 0; d < shape[FAR_DIM]; d += run, packed += (size_t)run * size) {
            unsigned char *place =
                image + array->memory->origin + tensor->offset + (size_t)(first + d * dim_stride) * size;
            memcpy(direction == INTO_IMAGE ? place : packed, direction == INTO_IMAGE ? packed : place,
                   (size_t)run * size);
        }
    }
}

static far_type host_type(const test_array *array) { return array->tensor.type == FAR_I32 ? FAR_I32 : FAR_F32; }

static void widen(const test_array *array, const unsigned char *packed)
{
    if (array->tensor.type == FAR_BOOL)
        for (size_t i = 0; i < element_count(array); i++)
            array->entries[i] = packed[i];
    else
        expect_ok(far_convert(host_type(array), array->values, array->tensor.type, packed, element_count(array)));
}

static void narrow(const test_array *array, unsigned char *packed)
{
    if (array->tensor.type == FAR_BOOL)
        for (size_t i = 0; i < element_count(array); i++)
            packed[i] = (unsigned char)array->entries[i];
    else
        expect_ok(far_convert(array->tensor.type, packed, host_type(array), array->values, element_count(array)));
}

/* Sets `values` from an image of the buffer, and returns the elements in their own type. */
static unsigned char *take_values(const test_array *array, unsigned char *image)
{
    unsigned char *packed = test_memory(element_count(array), far_type_size(array->tensor.type));
    copy_elements(array, OUT_OF_IMAGE, image, packed);
    widen(array, packed);
    return packed;
}

void array_write(const test_array *array)
{
    unsigned char *packed = test_memory(element_count(array), far_type_size(array->tensor.type));
    narrow(array, packed);
    copy_elements(array, INTO_IMAGE, array->memory->image, packed);
    take_values(array, array->memory->image);
    send_image(array->memory);
}

static void expect_image(const test_array *array, const unsigned char *actual, const char *where)
{
    const array_memory *memory = array->memory;
    if (memcmp(actual, memory->image, memory->bytes) == 0)
        return;
    size_t at = 0;
    while (actual[at] == memory->image[at])
        at++;
    ck_abort_msg("memory %s %s was overwritten, first at byte %td from its start", where, array->name,
                 (ptrdiff_t)(at - memory->origin - array->tensor.offset));
}

void array_read(const test_array *array)
{
    unsigned char *actual = fetch_image(array->memory);
    copy_elements(array, INTO_IMAGE, array->memory->image, take_values(array, actual));
    expect_image(array, actual, "around");
}

void expect_untouched(const test_array *array) { expect_image(array, fetch_image(array->memory), "in or around"); }
