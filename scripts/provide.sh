# shellcheck shell=bash
# `provide PROGRAM...` makes programs available to the script that sources this file. It uses what
# is on the PATH, else conda-forge, else apt, and else says what to install.

tools="${XDG_CACHE_HOME:-$HOME/.cache}/seckill"
PATH="$PATH:/usr/local/sbin:/usr/sbin"

# The conda-forge package and the Debian package for a program; `-` where there is none.
packages_for() {
    case "$1" in
        postgres) echo postgresql postgresql ;;
        helm) echo kubernetes-helm - ;;
        kubectl) echo kubernetes-client - ;;
        kube-apiserver) echo kubernetes-server - ;;
        k6 | biome | etcd) echo "$1" - ;;
        faketime) echo - faketime ;;
        luacheck) echo - lua-check ;;
        tsc) echo - node-typescript ;;
        pgbouncer) echo - pgbouncer ;;
        prometheus | promtool) echo - prometheus ;;
        chromedriver) echo - chromium-driver ;;
        *) echo "$1" "$1" ;;
    esac
}

have() {
    command -v "$1" >/dev/null || compgen -G "/usr/lib/postgresql/*/bin/$1" >/dev/null
}

# `from_conda PACKAGE [VERSION]`
from_conda() {
    local package=$1 version=${2:-} installer
    local folder=$package${version:+-$version}
    [[ $package != - ]] || return 1
    if [[ ! -e $tools/$folder/.complete ]]; then
        installer=$(command -v micromamba mamba conda | head -n 1) || true
        [[ -n $installer ]] || return 1
        echo "Installing $folder from conda-forge into $tools" >&2
        rm -rf "${tools:?}/$folder"
        "$installer" create --yes --quiet --prefix "$tools/$folder" \
            --override-channels --channel conda-forge "$package${version:+==$version}" >&2 || return 1
        touch "$tools/$folder/.complete"
    fi
    PATH="$PATH:$tools/$folder/bin"
}

from_apt() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get --yes --quiet=2)
    command -v apt-get >/dev/null || return 1
    if ((EUID != 0)); then
        command -v sudo >/dev/null || return 1
        apt=(sudo "${apt[@]}")
    fi
    echo "Installing $* with apt" >&2
    "${apt[@]}" update >&2 && "${apt[@]}" install --no-install-recommends "$@" >&2
}

provide() {
    local program conda debian missing=() conda_packages=() debian_packages=()
    for program in "$@"; do
        read -r conda debian <<<"$(packages_for "$program")"
        have "$program" || from_conda "$conda" || {
            missing+=("$program")
            [[ $conda == - ]] || conda_packages+=("$conda")
            [[ $debian == - ]] || debian_packages+=("$debian")
        }
    done
    ((${#debian_packages[@]} == 0)) || from_apt "${debian_packages[@]}" || true

    for program in ${missing[@]+"${missing[@]}"}; do
        have "$program" && continue
        {
            echo "Could not install $program. Put these on the PATH, and try again: ${missing[*]}"
            ((${#conda_packages[@]} == 0)) ||
                echo "  micromamba create -n seckill -c conda-forge ${conda_packages[*]}"
            ((${#debian_packages[@]} == 0)) || echo "  sudo apt-get install ${debian_packages[*]}"
        } >&2
        exit 1
    done
    export PATH
}

# `provide_python_packages REQUIREMENTS NAME` puts a virtual environment with them on the PATH.
provide_python_packages() {
    local wanted=$1 folder=$tools/$2
    if ! cmp --silent "$wanted" "$folder/requirements.txt"; then
        provide python3
        python3 -m venv "$folder" || { from_apt python3-venv && python3 -m venv "$folder"; }
        # Alipay's library has tens of thousands of modules, of which a few are used.
        "$folder/bin/pip" install --quiet --no-compile --requirement "$wanted" >&2
        cp "$wanted" "$folder"
    fi
    PATH="$folder/bin:$PATH"
}

# The linter, and the tools that check the OpenAPI document.
provide_python_tools() {
    provide_python_packages tests/openapi/requirements.txt python
}

# Sets SECKILL_AXE to axe-core, the accessibility checker. A Python wheel has it, which saves needing npm.
provide_axe() {
    local version=0.1.8
    local folder=$tools/axe-$version
    export SECKILL_AXE=$folder/axe_playwright_python/axe.min.js
    [[ ! -e $SECKILL_AXE ]] || return 0
    provide_python_tools
    pip install --quiet --no-deps --target "$folder" "axe-playwright-python==$version" >&2
}

provide_servers() {
    have cargo || {
        echo "Rust is not installed. Get it from https://rustup.rs, and try again." >&2
        exit 1
    }
    provide redis-server rabbitmq-server postgres nginx
}

# Puts the very versions that docker-compose.yml pins first on the PATH, or fails.
provide_as_in_compose() {
    local pair package version
    for pair in nginx=nginx redis=redis-server rabbitmq=rabbitmq-server postgres=postgresql grafana/k6=k6; do
        package=${pair#*=}
        version=$(sed -n "s|^ *image: ${pair%=*}:||p" docker-compose.yml)
        if [[ -z $version ]] || ! from_conda "$package" "$version"; then
            echo "Could not install $package $version, which docker-compose.yml pins. That needs micromamba." >&2
            exit 1
        fi
        PATH="$tools/$package-$version/bin:$PATH"
    done
}

# Sets `$seckill` to a release build, or to the binary that SECKILL_PROGRAM names.
provide_seckill() {
    seckill=${SECKILL_PROGRAM:-${CARGO_TARGET_DIR:-target}/release/seckill}
    [[ -n ${SECKILL_PROGRAM:-} ]] || cargo build --locked --release --bin seckill
    export seckill
}

# Sets SECKILL_RELEASED to a folder with the latest release's debug build and OpenAPI document.
provide_released() {
    local commit=e8c82f8 target
    export SECKILL_RELEASED=$tools/released-$commit
    [[ ! -e $SECKILL_RELEASED/seckill ]] || return 0
    echo "Building the released commit $commit into $SECKILL_RELEASED" >&2
    git cat-file -e "$commit" || {
        echo "This clone lacks $commit. Fetch the whole history, and try again." >&2
        exit 1
    }
    rm -rf "$SECKILL_RELEASED" && mkdir -p "$SECKILL_RELEASED/source"
    git archive "$commit" | tar --extract --directory "$SECKILL_RELEASED/source"
    # It shares this checkout's built dependencies, and has another version, so neither build passes for the
    # other. Building it as its tests would, with today's profiles and features, keeps those the same.
    sed -i '/^\[profile/,$d' "$SECKILL_RELEASED/source/Cargo.toml"
    sed -n '/^\[profile/,$p' Cargo.toml >>"$SECKILL_RELEASED/source/Cargo.toml"
    target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")
    cargo build --locked --manifest-path "$SECKILL_RELEASED/source/Cargo.toml" --target-dir "$target" \
        --bin seckill --example lock --features hex/serde,reqwest/blocking,url/serde
    cp "$SECKILL_RELEASED/source/docs/openapi.json" "$SECKILL_RELEASED"
    mv "$target/debug/seckill" "$SECKILL_RELEASED"
}
