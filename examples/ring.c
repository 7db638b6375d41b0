/* Ring attention over MPI: causal attention on a sequence that is spread over several devices, and then a decode step.
 *
 *     mpicc ring.c $(pkg-config --cflags --libs farattn) -lm && mpirun -n 2 ./a.out
 *
 * Tokens are dealt out like cards: rank r holds the stripe r, r + ranks, r + 2 ranks... Every stripe's queries then see
 * half of every stripe's keys, so the ranks have equal work in each round. With whole blocks, half would be idle. */
#include "example.h"

#include <mpi.h>
#include <string.h>

enum { HEADS = 8, KV_HEADS = 2, STRIPE = 1000, DIM = 64, MAX_DEVICES = 64 };

typedef struct ring {
    int rank, ranks;
    far_context *context;
    far_context *copier; /* on a second queue, so that uploads run beside the kernels */
} ring;

/* The ranks on one machine take turns through its devices of the best kind. */
static cl_device_id choose_device(int rank)
{
    MPI_Comm machine;
    int local_rank;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &local_rank);
    MPI_Comm_free(&machine);

    cl_device_id best, devices[MAX_DEVICES];
    far_device_info wanted, info;
    size_t count, alike = 0;
    check(far_device_best(CL_DEVICE_TYPE_ALL, &best));
    check(far_device_describe(best, &wanted));
    check(far_device_list(devices, MAX_DEVICES, &count));
    for (size_t i = 0; i < count && i < MAX_DEVICES; i++) {
        check(far_device_describe(devices[i], &info));
        if (!strcmp(info.name, wanted.name) && !strcmp(info.platform, wanted.platform))
            devices[alike++] = devices[i];
    }
    require(alike > 0, "the best device is not among those listed");
    const size_t chosen = (size_t)local_rank % alike;
    printf("Rank %d takes device %zu of %zu: %s\n", rank, chosen + 1, alike, wanted.name);
    return devices[chosen];
}

static ring join_ring(void)
{
    ring self;
    MPI_Comm_rank(MPI_COMM_WORLD, &self.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &self.ranks);
    cl_device_id device = choose_device(self.rank);
    check(far_context_create(&(far_context_options){.device = device}, &self.context));

    cl_command_queue copies = clCreateCommandQueue(far_context_opencl(self.context), device, 0, NULL);
    require(copies != NULL, "OpenCL could not make a second queue");
    check(far_context_create(&(far_context_options){.queue = copies}, &self.copier));
    clReleaseCommandQueue(copies);
    return self;
}

/* K and V travel together, as the two items of a batch. */
static far_attention attention_over(far_tensor q, far_tensor kv)
{
    const far_tensor k = far_tensor_slice(kv, FAR_BATCH, 0, 1), v = far_tensor_slice(kv, FAR_BATCH, 1, 1);
    return (far_attention){.q = q, .k = k, .v = v};
}

/* Queries stay, and keys go round. Each stripe that passes is a stage of one softmax. */
static void prefill(const ring *self, far_tensor q, far_tensor kv, far_tensor out)
{
    const int next = (self->rank + 1) % self->ranks, previous = (self->rank + self->ranks - 1) % self->ranks;
    const int count = (int)far_tensor_elements(&kv);
    cl_half *message = allocate(count, sizeof *message);
    check(far_tensor_download(self->context, &kv, FAR_F16, message));
    far_tensor arrivals[] = {new_tensor(self->context, FAR_F16, kv.shape),
                             new_tensor(self->context, FAR_F16, kv.shape)};

    far_state state;
    check(far_state_alloc(self->context, out.shape, &state));
    check(far_stages_begin(self->context, &state, NULL));
    for (int round = 0; round < self->ranks; round++) {
        /* Query i sees the keys up to key i, but key i of a later rank comes after it. */
        const int owner = (self->rank + self->ranks - round) % self->ranks;
        far_attention stage = attention_over(q, kv);
        stage.causal = true;
        stage.q_offset = (far_optional_int)FAR_SET(owner > self->rank ? -1 : 0);
        check(far_stages_append(self->context, &state, &stage, NULL));
        clFlush(far_context_queue(self->context));

        /* While the device works on this stripe, the next one arrives in the other buffer. */
        if (round + 1 < self->ranks) {
            MPI_Sendrecv_replace(message, count, MPI_UINT16_T, next, 0, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            kv = arrivals[round % 2];
            check(far_tensor_upload(self->copier, &kv, FAR_F16, message));
        }
        check(far_finish(self->context));
    }
    check(far_stages_finish(self->context, &state, &out, NULL, NULL));

    far_state_free(&state);
    far_tensor_free(&arrivals[0]);
    far_tensor_free(&arrivals[1]);
    free(message);
}

/* A state's three tensors travel together too, side by side in rows of DIM + 2. */
static far_state state_of(far_tensor states, int rank)
{
    const far_tensor rows = far_tensor_slice(states, FAR_BATCH, rank, 1);
    return (far_state){.o = far_tensor_slice(rows, FAR_DIM, 0, DIM),
                       .m = far_tensor_slice(rows, FAR_DIM, DIM, 1),
                       .l = far_tensor_slice(rows, FAR_DIM, DIM + 1, 1)};
}

/* For one query it is cheaper to leave the keys where they are. Each rank attends to its own, and the states merge. */
static void decode(const ring *self, far_tensor query, far_tensor kv, far_tensor out)
{
    far_tensor states = new_tensor(self->context, FAR_F32, (int64_t[]){self->ranks, HEADS, 1, DIM + 2});
    far_state state = state_of(states, self->rank);
    const far_attention stage = attention_over(query, kv);
    check(far_stages_begin(self->context, &state, NULL));
    check(far_stages_append(self->context, &state, &stage, NULL));

    float *messages = download(self->context, states);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_FLOAT, messages, HEADS * (DIM + 2), MPI_FLOAT, MPI_COMM_WORLD);
    check(far_tensor_upload(self->context, &states, FAR_F32, messages));
    free(messages);

    /* All ranks merge in the same order, so that they get the same bits. */
    state = state_of(states, 0);
    for (int rank = 1; rank < self->ranks; rank++) {
        const far_state other = state_of(states, rank);
        check(far_stages_merge(self->context, &state, &other, NULL));
    }
    check(far_stages_finish(self->context, &state, &out, NULL, NULL));
    far_tensor_free(&states);
}

static far_tensor own_stripe(const ring *self, far_tensor whole)
{
    far_tensor stripe = far_tensor_slice(whole, FAR_TOKENS, self->rank, STRIPE);
    stripe.strides[FAR_TOKENS] *= self->ranks;
    return stripe;
}

static far_tensor last_token(far_tensor whole)
{
    return far_tensor_slice(whole, FAR_TOKENS, whole.shape[FAR_TOKENS] - 1, 1);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    ring self = join_ring();
    far_context *context = self.context;

    /* A real rank has only its stripe. Here each makes up the same whole sequence, to have something to check by. */
    const int64_t tokens = (int64_t)self.ranks * STRIPE;
    far_tensor q = random_tensor(context, (int64_t[]){1, HEADS, tokens, DIM});
    far_tensor kv = random_tensor(context, (int64_t[]){2, KV_HEADS, tokens, DIM});
    far_attention alone = attention_over(q, kv);
    alone.causal = true;
    alone.out = new_tensor(context, FAR_F16, q.shape);
    check(far_attend(context, &alone, NULL));

    far_tensor prompt_out = new_tensor(context, FAR_F16, (int64_t[]){1, HEADS, STRIPE, DIM});
    prefill(&self, own_stripe(&self, q), own_stripe(&self, kv), prompt_out);
    require(tensors_agree(context, prompt_out, own_stripe(&self, alone.out)), "prefill differs from one device's");

    far_tensor step_out = new_tensor(context, FAR_F16, (int64_t[]){1, HEADS, 1, DIM});
    decode(&self, last_token(q), own_stripe(&self, kv), step_out);
    require(tensors_agree(context, step_out, last_token(alone.out)), "decode differs from one device's");
    printf("Rank %d of %d: prefill and decode agree with one device's.\n", self.rank, self.ranks);

    far_tensor_free(&q);
    far_tensor_free(&kv);
    far_tensor_free(&alone.out);
    far_tensor_free(&prompt_out);
    far_tensor_free(&step_out);
    far_context_destroy(&self.copier);
    far_context_destroy(&self.context);
    MPI_Finalize();
}
