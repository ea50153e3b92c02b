// The CUDA backend's host pieces.
#pragma once

#include "kernels/cuda/cuda.cuh"
#include "kernels/host_pieces.h"

// Lets a card read the pieces that are made from now on. Without them it returns nullptr, and
// leaves the cause in the card's facts.
const host_piece_ops *cuda_host_pieces_open(int ordinal, gpu_card *card);
