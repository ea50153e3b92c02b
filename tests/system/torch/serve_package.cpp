/* Serves an AOTInductor package without Python, from several threads, while it writes the table.
 *
 *     hotrow-serve-package PACKAGE cpu|cuda
 *
 * The package takes 8 ids and 4 lengths, and each value that it gives is a value of the table "t",
 * or a mean of some. Every write sets all of the table to its own number. So an output must hold
 * one number, and none older than the last write that was acknowledged before the call. */
#include <ATen/ops/from_blob.h>
#include <hotrow.h>
#include <hotrow_torch.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <atomic>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <thread>

namespace
{

using Package = torch::inductor::AOTIModelPackageLoader;

constexpr int ROWS = 9, DIM = 2, THREADS = 2, WRITES = 200;

at::DeviceType device;
std::atomic<int> acknowledged;
std::atomic<int> calls;

void require(bool holds, const char *what)
{
    if (!holds) {
        std::fprintf(stderr, "%s\n", what);
        std::_Exit(1);
    }
}

void write_table(hotrow_client *client, int number)
{
    int64_t ids[ROWS];
    std::iota(ids, ids + ROWS, 0);
    const std::vector<float> values(ROWS * DIM, static_cast<float>(number));
    hotrow_update_args args{};
    args.table = "t";
    args.ids = hotrow_vector(HOTROW_INT64, ids, ROWS);
    args.values = hotrow_matrix(HOTROW_FLOAT32, values.data(), ROWS, DIM);
    const hotrow_code code = hotrow_update(client, &args, nullptr);
    require(code == HOTROW_OK, hotrow_message(client));
    acknowledged = number;
}

std::vector<at::Tensor> run(Package &package, int64_t last_id)
{
    int64_t ids[] = {0, 1, 2, 4, 5, 6, 7, last_id};
    int64_t lengths[] = {1, 2, 4, 1};
    std::vector<at::Tensor> outputs =
        package.run({at::from_blob(ids, {8}, at::kLong).to(device),
                     at::from_blob(lengths, {4}, at::kLong).to(device)});
    for (at::Tensor &output : outputs)
        output = output.cpu();
    return outputs;
}

void serve(Package &package)
{
    for (int least = 0; least < WRITES; calls++) {
        least = acknowledged;
        for (const at::Tensor &output : run(package, ROWS - 1)) {
            const float *values = output.const_data_ptr<float>();
            require(output.is_contiguous() && output.numel() > 0, "an output is empty or strided");
            require(values[0] >= static_cast<float>(least), "a lookup missed a write");
            require(std::count(values, values + output.numel(), values[0]) == output.numel(),
                    "a lookup mixed two versions");
        }
    }
}

void check_a_bad_id(Package &package)
{
    require(std::isnan(run(package, ROWS)[0].const_data_ptr<float>()[7 * DIM]), "a bad id passed");
    const char *fault = hotrow_torch_check();
    require(fault && !hotrow_torch_check(), "a bad id was not reported once");
}

} // namespace

int main(int count, char **arguments)
{
    require(count == 3, "usage: hotrow-serve-package PACKAGE cpu|cuda");
    device = at::Device(arguments[2]).type();
    hotrow_client *client;
    const hotrow_code code = hotrow_connect(nullptr, &client);
    require(code == HOTROW_OK, hotrow_message(client));
    write_table(client, 0);

    Package package(arguments[1], "model", false, THREADS);
    check_a_bad_id(package);
    std::vector<std::thread> servers;
    for (int i = 0; i < THREADS; i++)
        servers.emplace_back(serve, std::ref(package));
    for (int number = 1; number <= WRITES; number++) {
        while (calls < number)
            std::this_thread::yield();
        write_table(client, number);
    }
    for (auto &server : servers)
        server.join();
    hotrow_close(client);
    std::printf("%d writes\n", acknowledged.load());
}
