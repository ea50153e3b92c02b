# What CTest must know of a test beyond its folder.

# Suites in unit/ run once, and those in conformance/ and engine/ on each backend. In system/, these
# run on each backend and the others once.
set(system_per_backend
    attach_lookups attach_life attach_stress attach_gpu_lookups attach_gpu_life attach_gpu_stress
    cli cli_bench cli_files rollout
    client client_buffers client_example client_replay client_sift
    wire_attributes wire_buffers wire_lookup wire_mutation wire_rename wire_sharing wire_tables wire_topk
    gpu_fault memory_cap no_lost_write several_devices
    fleet remote remote_life remote_model sparse_remote)

# Under ThreadSanitizer the engine's suites run on the stand-in for a GPU. These run on the CPU backend
# too, where writes and searches lock in other ways.
set(threads_differ
    engine_history engine_model merge merge_faults merge_readers search_copy topk_options topk_steps)

# These also run with four stand-ins, on the last of them, and with the GPU named twice.
set(on_several_devices attach_gpu_stress attach_stress engine_history topk_random)

# `./run test --fast` leaves these out, and a whole run starts with them. The slowest take tens of
# seconds, at least under a sanitizer. The slow take about two or more in a release build, or
# take gigabytes, or need a download.
set(slowest
    python bench.small fleet memory_cap sparse_growth topk_sharing topk_steps
    state_faults state_flips state_kills state_large)
set(slow
    disk_faults disk_search disk_tables state_bound state_damage state_full state_recovery trace
    search select
    engine_bulk engine_history engine_large engine_model merge merge_faults merge_readers
    topk_gpt2 topk_large topk_random
    cli_bench cli_redis heap no_lost_write reload_state state_daemon strain
    redis_cluster redis_tls remote_failover remote_journal remote_life remote_loss
    install units deb promtool)

# These mostly wait, for servers or for time-outs, so they run beside the others.
set(waiting
    cli_output cli_redis publish redis_cluster redis_input redis_server redis_tls
    remote_failover remote_journal remote_life remote_loss)
