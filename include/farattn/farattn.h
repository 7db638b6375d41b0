/* farattn: long-context attention on any OpenCL device. This header includes all of libfarattn's. */
#ifndef FARATTN_FARATTN_H
#define FARATTN_FARATTN_H

#include <farattn/attention.h>
#include <farattn/base.h>
#include <farattn/context.h>
#include <farattn/device.h>
#include <farattn/kv.h>
#include <farattn/linear.h>
#include <farattn/rope.h>
#include <farattn/scores.h>
#include <farattn/sequences.h>
#include <farattn/sparse.h>
#include <farattn/stages.h>
#include <farattn/tensor.h>
#include <farattn/tuning.h>

#endif
