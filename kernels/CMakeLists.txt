# What a lookup on the CPU needs, which libhotrow has too.
set(cpu_lookup "cpu/lookup/|cpu/runtime/span_fault.c|lookup_checks.c")
hotrow_layer(hotrow_cpu_lookup cpu/lookup LINKS hotrow_rows)
target_sources(hotrow_cpu_lookup PRIVATE cpu/runtime/span_fault.c lookup_checks.c)
target_compile_options(hotrow_cpu_lookup PRIVATE ${hotrow_kernel_options})

if(NOT HOTROW_HAS_CUDA)
  set(unbuilt "|cuda/")
endif()
hotrow_layer(hotrow_kernels ${CMAKE_CURRENT_SOURCE_DIR} EXCEPT "${cpu_lookup}${unbuilt}"
                            LINKS hotrow_cpu_lookup)
target_compile_options(hotrow_kernels PRIVATE ${hotrow_cuda_options} ${hotrow_kernel_options})
