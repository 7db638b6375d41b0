#include "array.h"

#include "lifetime.h"
#include "random.h"
#include "rig.h"

#include <farattn/attention.h>
#include <string.h>

/* These 16 bits are a NaN in f16, in bf16 and, twice over, in f32. In the last two they signal, so a stray result that
 * was computed from them differs from them. */
enum { POISON = 0x7fa5, FP8_POISON = 0x7f7f };

enum { GUARD_BYTES = 4096, ALIGNED_GAP = 8 };

typedef struct array_memory {
    cl_mem buffer;
    size_t bytes;
    array_layout layout;
    size_t origin;        /* of the sub-buffer, if the tensor lies in one */
    unsigned char *image; /* what the buffer should hold */
} array_memory;

/* Elements that are stored together. */
typedef struct block {
    int64_t elements, bytes;
} block;

static bool is_fp8(far_type type) { return type == FAR_E4M3 || type == FAR_E5M2; }
bool is_quantised(far_type type) { return is_fp8(type) || type == FAR_Q8_0 || type == FAR_Q4_0; }

static block block_of(far_type type)
{
    if (type == FAR_Q8_0 || type == FAR_Q4_0)
        return (block){32, type == FAR_Q8_0 ? 34 : 18};
    return (block){1, is_fp8(type) ? 1 : (int64_t)far_type_size(type)};
}

static size_t bytes_of(block unit, int64_t elements)
{
    return (size_t)((unit.elements == 1 ? elements : elements / unit.elements) * unit.bytes);
}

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

const char *array_place(const test_array *array, size_t index)
{
    const int64_t *shape = array->tensor.shape;
    const int64_t row = (int64_t)index / shape[FAR_DIM], heads = row / shape[FAR_TOKENS];
    return format("batch %d, head %d, token %d, dim %d", (int)(heads / shape[FAR_HEADS]),
                  (int)(heads % shape[FAR_HEADS]), (int)(row % shape[FAR_TOKENS]),
                  (int)((int64_t)index % shape[FAR_DIM]));
}

static size_t element_count(const test_array *array)
{
    return (size_t)(array_rows(array) * array->tensor.shape[FAR_DIM]);
}

size_t array_bytes(const test_array *array) { return element_count(array) * sizeof(float); }

static int64_t row_gap(far_type type, array_layout layout)
{
    const int64_t least = block_of(type).elements;
    if (layout == PACKED || layout == VLLM_KEYS || layout == VLLM_VALUES)
        return 0;
    if (layout == ODD_STRIDES || least > 1)
        return least;
    return is_fp8(type) ? 2 * ALIGNED_GAP : ALIGNED_GAP;
}

/* Sets the strides, and returns the elements that they span. */
static int64_t lay_out(far_tensor *tensor, array_layout layout)
{
    static const int usual[] = {FAR_DIM, FAR_TOKENS, FAR_HEADS, FAR_BATCH};
    static const int token_major[] = {FAR_DIM, FAR_HEADS, FAR_TOKENS, FAR_BATCH};
    static const int transposed[] = {FAR_TOKENS, FAR_DIM, FAR_HEADS, FAR_BATCH};
    const int *inner_first = layout == TOKEN_MAJOR ? token_major : layout == TRANSPOSED ? transposed : usual;
    const int64_t gap = row_gap(tensor->type, layout);

    int64_t span = layout == SPREAD ? 2 : 1;
    for (int i = 0; i < FAR_AXES; i++) {
        const int axis = inner_first[i];
        const bool broadcast = (int)layout - SAME_BATCH == axis;
        tensor->strides[axis] = broadcast || layout == PACKED ? 0 : span;
        span *= tensor->shape[axis] + (i == 0 ? gap : layout != PACKED);
    }
    return span;
}

static void poison(const array_memory *memory, far_type type)
{
    const uint32_t word = type == FAR_I32 ? LIST_POISON : (is_fp8(type) ? FP8_POISON : POISON) * 0x10001U;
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
    const block unit = block_of(type);
    test_array made = {name, {.type = type, .offset = GUARD_BYTES + (layout == ODD_OFFSET ? (size_t)unit.bytes : 0)}};
    memcpy(made.tensor.shape, shape, sizeof made.tensor.shape);
    made.values = test_memory(element_count(&made), sizeof(float));

    array_memory *memory = made.memory = test_memory(1, sizeof *memory);
    memory->layout = layout;
    memory->bytes = bytes_of(unit, lay_out(&made.tensor, layout)) + (size_t)3 * GUARD_BYTES;
    memory->image = test_memory(memory->bytes, 1);
    memory->buffer = buffer_create(rig.opencl, CL_MEM_READ_WRITE, memory->bytes);

    made.tensor.buffer = layout == SUB_BUFFER ? sub_buffer(memory) : memory->buffer;
    array_poison(&made);
    return made;
}

test_array array_slice(const char *name, const test_array *whole, int axis, int64_t first, int64_t count)
{
    test_array part = {name, far_tensor_slice(whole->tensor, axis, first, count), .memory = whole->memory};
    part.values = test_memory(element_count(&part), sizeof(float));
    return part;
}

void array_poison(const test_array *array)
{
    poison(array->memory, array->tensor.type);
    send_image(array->memory);
}

typedef enum copy_direction { INTO_IMAGE, OUT_OF_IMAGE } copy_direction;

/* Where the rows of an array lie in an image, in bytes. A row is stored in runs of neighbouring elements. */
typedef struct row_map {
    unsigned char *first;
    size_t strides[FAR_DIM];
    size_t row_bytes, run_bytes, run_stride;
} row_map;

static row_map map_rows(const test_array *array, unsigned char *image)
{
    const far_tensor *tensor = &array->tensor;
    const array_layout layout = array->memory->layout;
    const block unit = block_of(tensor->type);
    row_map map = {.row_bytes = bytes_of(unit, tensor->shape[FAR_DIM])};
    map.first = image + array->memory->origin + tensor->offset;
    for (int axis = 0; axis < FAR_DIM; axis++)
        map.strides[axis] = bytes_of(unit, stride_of(tensor, axis));

    if (layout == VLLM_KEYS || layout == VLLM_VALUES) {
        map.run_bytes = map.strides[FAR_TOKENS] = layout == VLLM_KEYS ? 16 : (size_t)unit.bytes;
        map.run_stride = map.run_bytes * (size_t)tensor->shape[FAR_TOKENS];
    } else {
        map.run_bytes = stride_of(tensor, FAR_DIM) == 1 ? map.row_bytes : (size_t)unit.bytes;
        map.run_stride = bytes_of(unit, stride_of(tensor, FAR_DIM));
    }
    return map;
}

static void copy_row(const row_map *map, token_place at, int64_t head, copy_direction direction, unsigned char *packed)
{
    unsigned char *place = map->first + (size_t)at.batch * map->strides[FAR_BATCH] +
                           (size_t)head * map->strides[FAR_HEADS] + (size_t)at.token * map->strides[FAR_TOKENS];
    for (size_t done = 0; done < map->row_bytes; done += map->run_bytes, place += map->run_stride)
        memcpy(direction == INTO_IMAGE ? place : packed + done, direction == INTO_IMAGE ? packed + done : place,
               map->run_bytes);
}

static void copy_elements(const test_array *array, copy_direction direction, unsigned char *image,
                          unsigned char *packed)
{
    const int64_t *shape = array->tensor.shape;
    const row_map map = map_rows(array, image);
    for (int64_t batch = 0; batch < shape[FAR_BATCH]; batch++)
        for (int64_t head = 0; head < shape[FAR_HEADS]; head++)
            for (int64_t token = 0; token < shape[FAR_TOKENS]; token++, packed += map.row_bytes)
                copy_row(&map, (token_place){batch, token}, head, direction, packed);
}

void array_copy_tokens(const test_array *to, token_place target, const test_array *from, token_place source,
                       int64_t count)
{
    const row_map to_map = map_rows(to, to->memory->image), from_map = map_rows(from, from->memory->image);
    unsigned char row[FAR_MAX_DIM * sizeof(float)];
    for (int64_t head = 0; head < to->tensor.shape[FAR_HEADS]; head++)
        for (int64_t i = 0; i < count; i++) {
            copy_row(&from_map, (token_place){source.batch, source.token + i}, head, OUT_OF_IMAGE, row);
            copy_row(&to_map, (token_place){target.batch, target.token + i}, head, INTO_IMAGE, row);
        }
}

void array_send(const test_array *array) { send_image(array->memory); }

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

static unsigned char *packed_memory(const test_array *array)
{
    return test_memory(bytes_of(block_of(array->tensor.type), (int64_t)element_count(array)), 1);
}

/* Sets `values` from an image of the buffer, and returns the elements in their own type. */
static unsigned char *take_values(const test_array *array, unsigned char *image)
{
    unsigned char *packed = packed_memory(array);
    copy_elements(array, OUT_OF_IMAGE, image, packed);
    widen(array, packed);
    return packed;
}

void array_write(const test_array *array)
{
    unsigned char *packed = packed_memory(array);
    narrow(array, packed);
    copy_elements(array, INTO_IMAGE, array->memory->image, packed);
    take_values(array, array->memory->image);
    send_image(array->memory);
}

void array_fill(const test_array *array, float value)
{
    const size_t count = element_count(array);
    for (size_t i = 0; i < count; i++)
        array->values[i] = value;
    array_write(array);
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

uint64_t array_fingerprint(uint64_t so_far, const test_array *array)
{
    return fingerprint(so_far, fetch_image(array->memory), array->memory->bytes);
}
