/* The named workloads of `farattn bench`. */
#ifndef CATALOGUE_H
#define CATALOGUE_H

#include "workload.h"

extern const workload catalogue[];

/* NULL if there is none of that name. */
const workload *catalogue_find(const char *name);

void catalogue_print(void);

#endif
