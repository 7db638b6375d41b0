/* A tuning file is refused by name and changes nothing, or gives a tuning that the context takes again. */
#include "driver.h"
#include "fuzz.h"

#include <farattn/tuning_file.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    far_context *context = mock_open(MOCK_SM_90, (far_context_options){0}, false);
    const char *path = as_file(data, size);
    const far_status status = far_tuning_load(context, path);
    size_t count = 0;
    EXPECT(far_tuning_get(context, NULL, 0, &count) == FAR_OK);
    EXPECT(status == FAR_OK || (status == FAR_INVALID && count == 0 && strstr(far_error_message(), path)));

    far_tuning_entry *entries = calloc(count + 1, sizeof *entries);
    EXPECT(far_tuning_get(context, entries, count, &count) == FAR_OK);
    EXPECT(far_tuning_set(context, entries, count) == FAR_OK);
    free(entries);
    mock_close(&context);
    return 0;
}
