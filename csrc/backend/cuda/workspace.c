#include "backend/cuda/workspace.h"

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdlib.h>

#include "backend/cuda/cuda_backend.h"

enum { MAX_STREAMS = 256, WORTH_SHARING_BYTES = 1 << 20 };

typedef struct {
    int device;
    unsigned long long stream_id; /* unlike a handle, never reused */
    void *data;
    size_t bytes;
    pthread_mutex_t in_use; /* two threads on one stream must not interleave their two passes */
} workspace;

static workspace workspaces[MAX_STREAMS];
static int workspace_count;
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

/* Some virtual GPUs have none. */
static bool has_pools(int device) {
    int supported = 0;
    return !cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, device) &&
           supported;
}

static cudaError_t release(mb_queue queue, void *data) {
    if (has_pools(queue.device))
        return cudaFreeAsync(data, queue.stream);
    const cudaError_t error = cudaStreamSynchronize(queue.stream);
    return error ? error : cudaFree(data);
}

static cudaError_t allocate_for(mb_queue queue, mb_plan *plan, void **data) {
    const size_t bytes = plan->workspace_bytes;
    cudaError_t error = has_pools(queue.device) ? cudaMallocAsync(data, bytes, queue.stream)
                                                : cudaMalloc(data, bytes);
    if (error)
        return error;
    plan->dependent_launch = false; /* it follows a memset, not a kernel */
    error = cudaMemsetAsync(*data, 0, bytes, queue.stream);
    if (error)
        (void)release(queue, *data);
    return error;
}

/* NULL when the table is full. */
static workspace *find_workspace(int device, unsigned long long stream_id) {
    workspace *found = NULL;
    pthread_mutex_lock(&table_lock);
    for (int i = 0; i < workspace_count && !found; i++)
        if (workspaces[i].stream_id == stream_id && workspaces[i].device == device)
            found = &workspaces[i];
    if (!found && workspace_count < MAX_STREAMS) {
        found = &workspaces[workspace_count++];
        *found = (workspace){device, stream_id, NULL, 0, PTHREAD_MUTEX_INITIALIZER};
    }
    pthread_mutex_unlock(&table_lock);
    return found;
}

static int launch_in(workspace *own, mb_queue queue, mb_plan *plan) {
    if (own->bytes < plan->workspace_bytes) {
        void *larger, *old = own->data;
        cudaError_t error = allocate_for(queue, plan, &larger);
        if (error)
            return error;
        own->data = larger;
        own->bytes = plan->workspace_bytes;
        error = old ? release(queue, old) : cudaSuccess;
        if (error)
            return error;
    }
    return mb_launch_plan(plan, own->data, queue.stream);
}

int mb_launch_in_stream_workspace(mb_queue queue, mb_plan *plan) {
    unsigned long long stream_id;
    int error = cudaStreamGetId(queue.stream, &stream_id);
    if (error)
        return error;
    workspace *kept = find_workspace(queue.device, stream_id);
    if (!kept) {
        workspace passing = {0};
        error = launch_in(&passing, queue, plan);
        const cudaError_t freed = passing.data ? release(queue, passing.data) : cudaSuccess;
        return error ? error : (int)freed;
    }
    pthread_mutex_lock(&kept->in_use);
    error = launch_in(kept, queue, plan);
    pthread_mutex_unlock(&kept->in_use);
    return error;
}

/* It is not allocated by a node, because a graph with one can be neither cloned nor nested. */
typedef struct loan {
    struct loan *next;
    int device;
    size_t bytes;
    void *data;
} loan;

static loan *returned;
static pthread_mutex_t loans_lock = PTHREAD_MUTEX_INITIALIZER;

/* CUDA calls this once the graph and all its copies are gone. It may make no CUDA call, so the
 * memory waits for the next capture. */
static void CUDART_CB take_back(void *lent) {
    pthread_mutex_lock(&loans_lock);
    ((loan *)lent)->next = returned;
    returned = lent;
    pthread_mutex_unlock(&loans_lock);
}

static cudaError_t lend(int device, size_t bytes, loan **lent) {
    pthread_mutex_lock(&loans_lock);
    loan **link = &returned;
    while (*link && ((*link)->device != device || (*link)->bytes < bytes ||
                     (*link)->bytes / 2 > bytes + WORTH_SHARING_BYTES))
        link = &(*link)->next;
    *lent = *link;
    if (*lent)
        *link = (*lent)->next;
    pthread_mutex_unlock(&loans_lock);
    if (*lent)
        return cudaSuccess;
    *lent = malloc(sizeof **lent);
    if (!*lent)
        return cudaErrorMemoryAllocation;
    **lent = (loan){NULL, device, bytes, NULL};
    const cudaError_t error = cudaMalloc(&(*lent)->data, bytes);
    if (error)
        free(*lent);
    return error;
}

/* Now, and not in the graph. */
static cudaError_t zero_outside_capture(const loan *lent, size_t bytes) {
    cudaStream_t aside;
    cudaError_t error = cudaStreamCreateWithFlags(&aside, cudaStreamNonBlocking);
    if (error)
        return error;
    error = cudaMemsetAsync(lent->data, 0, bytes, aside);
    if (!error)
        error = cudaStreamSynchronize(aside);
    (void)cudaStreamDestroy(aside);
    return error;
}

/* Launches on one stream of one capture follow each other, so a large loan serves them all. */
typedef struct {
    unsigned long long capture_id;
    void *stream;
    const loan *lent;
} shared_loan;

static shared_loan *shared_on(unsigned long long capture_id, void *stream) {
    enum { STREAMS = 16 };
    static _Thread_local shared_loan recent[STREAMS];
    static _Thread_local unsigned count;
    for (int k = 0; k < STREAMS; k++)
        if (recent[k].capture_id == capture_id && recent[k].stream == stream)
            return &recent[k];
    shared_loan *oldest = &recent[count++ % STREAMS];
    *oldest = (shared_loan){capture_id, stream, NULL};
    return oldest;
}

int mb_launch_in_graph_workspace(mb_queue queue, const mb_plan *plan) {
    const bool shares = plan->workspace_bytes >= WORTH_SHARING_BYTES;
    unsigned long long capture_id;
    enum cudaStreamCaptureStatus capture;
    cudaGraph_t graph = NULL;
    cudaUserObject_t owner;
    loan *lent;
    cudaError_t error =
        cudaStreamGetCaptureInfo(queue.stream, &capture, &capture_id, &graph, NULL, NULL, NULL);
    if (error || capture != cudaStreamCaptureStatusActive)
        return (int)(error ? error : cudaErrorStreamCaptureInvalidated);
    shared_loan *shared = shares ? shared_on(capture_id, queue.stream) : NULL;
    if (shared && shared->lent && shared->lent->bytes >= plan->workspace_bytes)
        return mb_launch_plan(plan, shared->lent->data, queue.stream);
    error = lend(queue.device, plan->workspace_bytes, &lent);
    if (error)
        return error;
    error = cudaUserObjectCreate(&owner, lent, take_back, 1, cudaUserObjectNoDestructorSync);
    if (error) {
        take_back(lent);
        return error;
    }
    error = cudaGraphRetainUserObject(graph, owner, 1, cudaGraphUserObjectMove);
    if (error) {
        (void)cudaUserObjectRelease(owner, 1);
        return error;
    }
    if (shared)
        shared->lent = lent;
    error = plan->counts_replays ? zero_outside_capture(lent, plan->workspace_bytes) : cudaSuccess;
    return error ? (int)error : mb_launch_plan(plan, lent->data, queue.stream);
}
