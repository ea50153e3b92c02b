# What a lookup on the CPU needs, which libhotrow has too.
set(cpu_lookup "cpu/lookup/|cpu/runtime/span_fault.c|lookup_checks.c")
hotrow_layer(hotrow_cpu_lookup cpu/lookup LINKS hotrow_rows)
target_sources(hotrow_cpu_lookup PRIVATE cpu/runtime/span_fault.c lookup_checks.c)
target_compile_options(hotrow_cpu_lookup PRIVATE ${hotrow_kernel_options})

# The same for a lookup on a GPU.
set(gpu_lookup gpu_reader_absent.c fault.c gpu_needs.c cuda/lookup/replicate.cu cuda/runtime/driver.cu
               cuda/runtime/errors.cu cuda/runtime/kernel.cu)
list(JOIN gpu_lookup "|" gpu_lookup_pattern)
if(HOTROW_HAS_CUDA)
  list(REMOVE_ITEM gpu_lookup gpu_reader_absent.c)
else()
  set(unbuilt "|cuda/")
  list(FILTER gpu_lookup EXCLUDE REGEX "^cuda/")
endif()
hotrow_layer(hotrow_gpu_lookup cuda/attached EXCEPT "none${unbuilt}" LINKS hotrow_cpu_lookup)
target_sources(hotrow_gpu_lookup PRIVATE ${gpu_lookup})
target_compile_options(hotrow_gpu_lookup PRIVATE ${hotrow_cuda_options})

hotrow_layer(hotrow_kernels ${CMAKE_CURRENT_SOURCE_DIR}
             EXCEPT "${cpu_lookup}|${gpu_lookup_pattern}|cuda/attached/${unbuilt}"
             LINKS hotrow_gpu_lookup)
target_compile_options(hotrow_kernels PRIVATE ${hotrow_cuda_options} ${hotrow_kernel_options})
