# ./run test

# download_from_hub MODEL NAME FILE [SHA256]
download_from_hub() {
    local url=${HF_ENDPOINT:-https://huggingface.co}/$1/resolve/main/$2 file=$3 sha256=${4:-}
    # In a subshell, so that failing to install them only fails the download.
    has curl || (install_packages curl ca-certificates) || return
    mkdir -p "$(dirname "$file")" || return
    curl --fail --location --silent --show-error --connect-timeout 10 --max-time 300 \
        --continue-at - --output "$file.part" "$url" || return
    if [[ -n $sha256 ]] && ! sha256sum --check --status <<<"$sha256  $file.part"; then
        say "the download's SHA-256 is not $sha256"
        rm -f "$file.part"
        return 1
    fi
    mv "$file.part" "$file"
}

download_gpt2() {
    [[ ! -f $1 ]] || return 0
    say "downloading GPT-2 (548 MB) to $1; HOTROW_TEST_GPT2='' goes without"
    download_from_hub openai-community/gpt2 model.safetensors "$1" \
        248dfc3911869ec493c76e65bf2fcf7f615828b0254c12b473182f0f81d3a707
}

# The weights come last, so a folder that has them is whole.
download_minilm() {
    local model=sentence-transformers/all-MiniLM-L6-v2 name
    [[ ! -f $1/model.safetensors ]] || return 0
    say "downloading all-MiniLM-L6-v2 (91 MB) to $1; HOTROW_TEST_MINILM='' goes without"
    for name in config.json tokenizer.json tokenizer_config.json; do
        download_from_hub "$model" "$name" "$1/$name" || return
    done
    download_from_hub "$model" model.safetensors "$1/model.safetensors" \
        53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db
}

# find_model VARIABLE DOWNLOADER PATH
find_model() {
    if [[ -n ${!1:-} ]]; then
        export "$1=$(realpath -m "${!1}")"
    elif [[ -v $1 ]]; then
        unset "$1"
    elif "$2" "$3"; then
        export "$1=$3"
    else
        say "$3 could not be downloaded; its tests are skipped"
    fi
}

has_torch() {
    "$1" -c 'import torch' 2>/dev/null
}

# PyPI's PyTorch brings gigabytes of CUDA with it. conda-forge has one for the CPU alone.
python_with_torch() {
    local prefix=$cache/pytorch
    if ! has_torch python3 && has micromamba && [[ ! -x $prefix/bin/torchrun ]]; then
        say "installing PyTorch for the CPU in $prefix"
        micromamba create -qy -p "$prefix" -c conda-forge python=3.11 pytorch-cpu=2.10 \
            'libblas=*=*openblas' >&2 || rm -rf "$prefix"
    fi
    if [[ -x $prefix/bin/torchrun ]]; then echo "$prefix/bin/python"; else echo python3; fi
}

# FBGEMM is built for one release of PyTorch, which is named so that pip does not replace it.
# TorchRec by itself would ask for FBGEMM's CUDA build.
install_torchrec() {
    local pip=("$1/bin/pip" install --quiet --disable-pip-version-check --no-warn-conflicts)
    [[ $("$1/bin/pip" show torch 2>/dev/null) == *$'\nVersion: 2.10.'* ]] || return 0
    "${pip[@]}" 'torch==2.10.*' 'tensordict==0.11.*' torchmetrics==1.0.3 \
        iopath pyre-extensions tqdm &&
        "${pip[@]}" --no-deps 'fbgemm-gpu-cpu==1.5.*' 'torchrec==1.5.*'
}

install_test_python() {
    local venv=$1 python
    # An environment that was made while PyTorch could not be had is made again once it can.
    if [[ ! -x $venv/bin/pip ]] || ! has_torch "$venv/bin/python"; then
        python=$(python_with_torch)
        if [[ ! -x $venv/bin/pip ]] || has_torch "$python"; then
            make_venv "$python" "$venv" --system-site-packages || return
        fi
    fi
    install_torchrec "$venv" || say "TorchRec could not be installed; its test is skipped"
    "$venv/bin/pip" install --quiet --disable-pip-version-check \
        numpy msgpack pyarrow kubernetes-validate pynvim redis safetensors transformers xxhash \
        'confluent-kafka>=2.16' orjson faiss-cpu 'pytest>=8' 'flit_core<4'
}

find_test_python() {
    [[ ! -v HOTROW_TEST_PYTHON ]] || return 0
    # In a subshell, so that failing to install it only skips its tests.
    if (install_test_python "$cache/python"); then
        export HOTROW_TEST_PYTHON=$cache/python/bin/python
    else
        say "the Python package's test environment could not be installed"
    fi
}

# torch_folder PYTHON: the folder with its PyTorch's headers and libraries, if that is 2.10 or later.
# conda keeps them outside the package.
torch_folder() {
    local folder
    while read -r folder; do
        [[ ! -f $folder/include/torch/csrc/stable/c/shim.h ]] || { echo "$folder" && return; }
    done < <("$1" -c 'import importlib.util, sys
torch = importlib.util.find_spec("torch")
print(*torch.submodule_search_locations, sys.base_prefix, sep="\n")' 2>/dev/null)
}

# In CI, only an empty HOTROW_TEST_PYTHON lets the package's tests or PyTorch's skip.
require_test_python() {
    local remedy="CI needs it, unless HOTROW_TEST_PYTHON is empty"
    [[ -v HOTROW_TEST_PYTHON ]] || die "there is no Python test environment; $remedy"
    [[ -z $HOTROW_TEST_PYTHON ]] || "$HOTROW_TEST_PYTHON" -c 'import torch' ||
        die "$HOTROW_TEST_PYTHON cannot import PyTorch; $remedy"
}

# test_tree FOLDER [CTEST OPTIONS]. Two at a time, since some tests take gigabytes, and beside them
# one that mostly waits. tests/CMakeLists.txt says how many slots each takes.
test_tree() {
    local log=$1/Testing/Temporary/LastTest.log status=0 reasons
    without_default_state ctest --test-dir "$1" --output-on-failure --no-tests=error \
        --parallel "$((2 * ${CTEST_PARALLEL_LEVEL:-2} + 1))" "${@:2}" || status=$?
    if reasons=$(grep -aos ': skipped: .*' "$log" | cut -d ' ' -f 3- | sort | uniq -c); then
        printf '\nSkipped, by reason:\n%s\n' "$reasons"
    fi
    return "$status"
}

# It fetches nothing for the tests: what needs Redis or public data runs if that is here.
test_fast() {
    prepare_tree "$root/build"
    build_tree "$root/build"
    find_test_data
    PATH+=:$cache/bin
    test_tree "$root/build" -LE 'slow|cuda' "$@"
}

command_test() {
    if [[ ${1:-} == --fast ]]; then
        test_fast "${@:2}"
        return
    fi
    need_programs curl file git groff:groff-base pgrep:procps systemd-analyze:systemd
    need_promtool
    need_redis_server
    find_test_python
    [[ ${CI:-} != true ]] || require_test_python
    prepare_tree "$root/build" -DHOTROW_TORCH="$(torch_folder "${HOTROW_TEST_PYTHON:-}")"
    build_tree "$root/build"
    find_test_data
    find_model HOTROW_TEST_GPT2 download_gpt2 "$cache/gpt2/model.safetensors"
    find_model HOTROW_TEST_MINILM download_minilm "$cache/minilm"
    test_tree "$root/build" "$@"
}
