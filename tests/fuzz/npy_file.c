/* A .npy file is refused as bad input, or gives an array that survives writing and reading. */
#include "fuzz.h"
#include "npy.h"

#include <stdlib.h>
#include <string.h>

static void expect_round_trip(const npy_array *array)
{
    char *bytes = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&bytes, &size);
    EXPECT(stream);
    npy_write(stream, array);
    EXPECT(fclose(stream) == 0);

    npy_array again;
    EXPECT(npy_read(as_file(bytes, size), &again) == DONE);
    EXPECT(again.type == array->type && again.rank == array->rank);
    EXPECT(memcmp(again.shape, array->shape, sizeof again.shape) == 0);
    EXPECT(memcmp(again.data, array->data, (size_t)npy_elements(array) * npy_type_size(array->type)) == 0);
    npy_free(&again);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    npy_array array;
    const outcome result = npy_read(as_file(data, size), &array);
    EXPECT(result != FAILED);
    if (result == DONE)
        expect_round_trip(&array);
    npy_free(&array);
    return 0;
}
