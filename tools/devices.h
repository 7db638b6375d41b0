/* Choosing a device from the list that `farattn devices` prints. */
#ifndef DEVICES_H
#define DEVICES_H

#include "outcome.h"

/* `wanted` is "gpu", "cpu", an index or part of a name, in any case; NULL picks the best device. */
outcome choose_device(const char *wanted, cl_device_id *device);

#endif
