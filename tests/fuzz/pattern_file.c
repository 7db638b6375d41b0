/* A pattern file is refused by name, or gives each head a pattern that far_attend() takes. */
#include "driver.h"
#include "fuzz.h"

#include <farattn/patterns.h>
#include <string.h>

enum { HEADS = 8, TOKENS = 1024, DIM = 64 };

static void expect_usable(const far_pattern patterns[HEADS])
{
    far_context *context = mock_open(MOCK_GPU, (far_context_options){0}, false);
    const far_tensor shaped = {.type = FAR_F16, .shape = {1, HEADS, TOKENS, DIM}};
    far_attention attention = {shaped, .out = shaped, .sparse = &(far_sparse){patterns, HEADS}};
    const size_t bytes = far_type_bytes(shaped.type, far_tensor_elements(&shaped));
    attention.q.buffer = mock_buffer(CL_MEM_READ_ONLY, bytes);
    attention.out.buffer = mock_buffer(CL_MEM_READ_WRITE, bytes);
    attention.k = attention.v = attention.q;
    EXPECT(far_attend(context, &attention, NULL) == FAR_OK);
    mock_close(&context);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = as_file(data, size);
    far_pattern_file *file = NULL;
    const far_status status = far_pattern_file_load(path, &file);
    EXPECT(status == FAR_OK || (status == FAR_INVALID && !file && strstr(far_error_message(), path)));
    for (int64_t layer = 0; layer < far_pattern_file_layers(file); layer++) {
        far_pattern patterns[HEADS];
        const bool fits = far_pattern_file_heads(file, layer) <= HEADS;
        EXPECT(far_layer_patterns(file, layer, HEADS, NULL, patterns) == (fits ? FAR_OK : FAR_INVALID));
        if (fits && layer == 0)
            expect_usable(patterns);
    }
    far_pattern_file_destroy(&file);
    return 0;
}
