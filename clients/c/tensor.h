/* The bridge from public tensors to the protocol's. Any thread. */
#ifndef HOTROW_CLIENT_TENSOR_H
#define HOTROW_CLIENT_TENSOR_H

#include "clients/c/include/hotrow.h"
#include "protocol/tensor.h"

struct tensor client_tensor_view(const struct hotrow_tensor *tensor);

#endif
