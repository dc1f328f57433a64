#!/usr/bin/env bash
# Installs NVIDIA's Triton Inference Server from PyPI into an environment of its own, which needs no Docker and no GPU.
#
#   scripts/install_triton.sh FOLDER [PYTHON]
#
# FOLDER/bin/tritonserver then starts it, on 127.0.0.1 unless its flags say otherwise. FOLDER cannot be moved.
# The exit code is 3 if the wheel cannot run on this machine.
set -euo pipefail
folder=$(realpath -m "${1:?usage: install_triton.sh FOLDER [PYTHON]}")
python=${2:-python3}
requirements=$(dirname "$0")/requirements-triton.txt

unsupported() {
  echo "install_triton: $*" >&2
  exit 3
}
config() { "$python" -c "import sysconfig; print(sysconfig.get_config_var('$1'))"; }

recipe() { cat "$0" "$requirements"; }
recipe | cmp -s - "$folder/installed-from.txt" && exit

version=$(config py_version_short)
library_dir=$(config LIBDIR)
[[ $version == 3.1[012] ]] || unsupported "the server needs NumPy 1, and so Python 3.10 to 3.12, but $python is $version"
[[ -e $library_dir/libpython$version.so.1.0 ]] || /sbin/ldconfig -p | grep "libpython$version.so.1.0" >/dev/null ||
  unsupported "the server needs libpython$version.so.1.0, which Debian and Ubuntu have in libpython3-dev"
printf 'glibc 2.35\n%s\n' "$(getconf GNU_LIBC_VERSION)" | sort -CV || unsupported "the server needs glibc 2.35 or later"
[[ $(printf %q "$folder") == "$folder" ]] || unsupported "the server passes its path to a shell, which would misread $folder"

echo "install_triton: installing Triton Inference Server into $folder" >&2
"$python" -m venv "$folder"
"$folder/bin/pip" install --disable-pip-version-check --quiet --no-deps --no-compile -r "$requirements"
server=$folder/lib/python$version/site-packages/pytriton/tritonserver
cp "$server/python_backend_stubs/$version/triton_python_backend_stub" "$server/backends/python/"

# The Python backend ignores PYTHONPATH, and takes its packages from the first python3 on PATH. With its default pool
# of 8 gRPC request objects, this server crashes under hundreds of concurrent requests on one gRPC stream. With a pool
# that never frees one, it does not. The pool grows only to the most requests that were in flight at once.
cat >"$folder/bin/tritonserver" <<END
#!/usr/bin/env bash
export PATH=$folder/bin:\$PATH LD_LIBRARY_PATH=$(printf %q "$library_dir")\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}
exec $server/bin/tritonserver --backend-directory $server/backends --grpc-infer-allocation-pool-size 1000000 \\
  --http-address 127.0.0.1 --grpc-address 127.0.0.1 --metrics-address 127.0.0.1 "\$@"
END
chmod +x "$folder/bin/tritonserver"
recipe >"$folder/installed-from.txt"
