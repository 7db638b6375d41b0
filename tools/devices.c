#include "devices.h"

#include "commands.h"

#include <farattn/device.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { MAX_DEVICES = 64 };

typedef struct device_list {
    size_t count;
    cl_device_id ids[MAX_DEVICES];
    far_device_info infos[MAX_DEVICES];
} device_list;

static outcome list_devices(device_list *list)
{
    TRY(from_library(far_device_list(list->ids, MAX_DEVICES, &list->count)));
    if (list->count > MAX_DEVICES)
        list->count = MAX_DEVICES;
    for (size_t i = 0; i < list->count; i++)
        TRY(from_library(far_device_describe(list->ids[i], &list->infos[i])));
    return DONE;
}

static bool contains_ignoring_case(const char *text, const char *part)
{
    for (; *text; text++)
        if (strncasecmp(text, part, strlen(part)) == 0)
            return true;
    return false;
}

static outcome choose_by_name(const device_list *list, const char *part, cl_device_id *device)
{
    size_t matches = 0;
    for (size_t i = 0; i < list->count; i++)
        if (contains_ignoring_case(list->infos[i].name, part)) {
            *device = list->ids[i];
            matches++;
        }
    if (matches == 1)
        return DONE;
    return REFUSE("--device '%s' matches %zu devices; `farattn devices` lists their indices and names", part, matches);
}

outcome choose_device(const char *wanted, cl_device_id *device)
{
    if (!wanted)
        return from_library(far_device_best(CL_DEVICE_TYPE_ALL, device));
    if (strcasecmp(wanted, "gpu") == 0)
        return from_library(far_device_best(CL_DEVICE_TYPE_GPU, device));
    if (strcasecmp(wanted, "cpu") == 0)
        return from_library(far_device_best(CL_DEVICE_TYPE_CPU, device));

    device_list list;
    TRY(list_devices(&list));
    const char *rest = wanted;
    int64_t index = 0;
    if (!scan_integer(&rest, &index) || *rest)
        return choose_by_name(&list, wanted, device);
    if (index < 0 || index >= (int64_t)list.count)
        return REFUSE("--device %s is no index in `farattn devices`, which has 0 to %zu", wanted, list.count - 1);
    *device = list.ids[index];
    return DONE;
}

static const char *kind_name(cl_device_type type)
{
    if (type & CL_DEVICE_TYPE_GPU)
        return "GPU";
    return type & CL_DEVICE_TYPE_CPU ? "CPU" : "accelerator";
}

static void print_device(size_t index, const far_device_info *info, bool is_default)
{
    printf("%zu: %s%s\n", index, info->name, is_default ? " (default)" : "");
    printf("   %s on %s, driver %s\n", kind_name(info->type), info->platform, info->driver);
    printf("   %" PRIu32 " compute units, work-groups of up to %" PRIu64 ", %" PRIu64 " KiB of local memory\n",
           info->compute_units, info->max_work_group, info->local_bytes >> 10);
    printf("   %" PRIu64 " MiB of memory, buffers of up to %" PRIu64 " MiB\n", info->memory_bytes >> 20,
           info->max_buffer_bytes >> 20);
    printf("   paths:");
    for (far_path path = FAR_PATH_COUNT - 1; path > FAR_PATH_AUTO; path--)
        if (info->has_path[path])
            printf(" %s", far_path_name(path));
    putchar('\n');
}

static outcome devices_main(int argc, char **argv)
{
    TRY(parse_options(&devices_command, (const option_group[]){{0}}, argc, argv));

    device_list list;
    cl_device_id best = NULL;
    TRY(list_devices(&list));
    TRY(choose_device(NULL, &best));
    for (size_t i = 0; i < list.count; i++)
        print_device(i, &list.infos[i], list.ids[i] == best);
    return DONE;
}

const command devices_command = {
    .name = "devices",
    .summary = "Lists the OpenCL devices, with their limits and paths.",
    .usage = "devices",
    .examples = "  farattn devices\n"
                "  farattn demo --device 0  # an index from the list\n",
    .main = devices_main,
};
