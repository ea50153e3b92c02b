// The inside of a reader: reader.cu has its life and its layouts, mappings.cu the daemon's memory,
// workspaces.cu the memory of gathers, and enqueue.cu their launches.
#pragma once

#include <pthread.h>

#include "kernels/cuda/attached/call.cuh"
#include "kernels/cuda/runtime/driver.cuh"

// A pin, with the GPU memory in which one gather's kernels work. It serves one graph, or else one
// stream at a time.
struct workspace {
    uint32_t pin;
    uint8_t *memory;
    size_t bytes;
    bool taken; // by a thread or by a graph
    unsigned long long stream;
    uint64_t ticket; // of its last gather outside a graph
    workspace *next;
};

struct gpu_reader {
    cuda_backend device;
    int ordinal;
    uint8_t uuid[16];
    CUcontext context;
    cudaStream_t stream; // its own
    gather_call call;    // what is the same in all
    gpu_notes *notes;
    gpu_mapping notes_mapping;
    reader_reports *reports;
    gpu_table *tables[2];
    uint32_t next_layout;

    pthread_mutex_t mutex; // guards the workspaces, and the taking of faults
    workspace *workspaces;
    gpu_reader *next_closed;
};

// While it lasts, the reader's context is the thread's, and no capture minds what the thread does.
struct reader_scope {
    explicit reader_scope(const gpu_reader *reader);
    ~reader_scope();

  private:
    bool pushed;
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
};

// Keeps the process from ending under a thread of the library that is inside the driver. Once it is
// ending, this is false, and the driver must be left alone.
struct exit_guard {
    exit_guard();
    ~exit_guard();
    explicit operator bool() const;
};

// For the stream as it is now: capturing, or not. Only in the second case must it be given back.
status_code workspace_take(gpu_reader *reader, cudaStream_t stream, cudaGraph_t capture,
                           size_t bytes, workspace **taken, status *failure);
void workspace_give(workspace *taken);
bool workspaces_in_use(const gpu_reader *reader);
void workspaces_free(gpu_reader *reader);
