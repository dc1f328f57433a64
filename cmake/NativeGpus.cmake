# elman_native_gpus(<out>) lists the architectures of this machine's GPUs that Elman supports, such as "86;90".
function(elman_native_gpus out)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE listing
                  RESULT_VARIABLE failed ERROR_QUIET)
  set(architectures "")
  if(NOT failed)
    string(REGEX MATCHALL "([89]|[1-9][0-9])\\.[0-9]" architectures "${listing}")
    list(TRANSFORM architectures REPLACE "\\." "")
    list(REMOVE_DUPLICATES architectures)
  endif()
  set(${out} "${architectures}" PARENT_SCOPE)
endfunction()
