#!/usr/bin/env bash
# A Flink cluster on loopback: a JobManager, two TaskManagers and a pool of Python workers.
#
#   cluster.sh fetch     gets Flink from PyPI, and Beam's Flink job server with Maven; fetch-flink gets Flink alone
#   cluster.sh start     starts the cluster, and returns once both TaskManagers have joined
#   cluster.sh options   prints the Beam options that send a genbags command to it, one a line
#   cluster.sh stop
set -euo pipefail

FLINK_VERSION=1.20.5
here=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python}
cache=${FLINK_CACHE:-${GENBAGS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/genbags}/flink}
state=${FLINK_STATE:-$cache/cluster}
rest_port=${FLINK_REST_PORT:-8081} rpc_port=${FLINK_RPC_PORT:-6123} workers_port=${FLINK_WORKERS_PORT:-50000}

flink=$cache/$FLINK_VERSION/pyflink
beam_version=$("$python" -c 'from importlib.metadata import version; print(version("apache-beam"))')
job_server=beam-runners-flink-${FLINK_VERSION%.*}-job-server
jar=$cache/$job_server-$beam_version.jar

fail() {
    echo "error: $*" >&2
    exit 1
}

fetch-flink() {
    if [ ! -d "$flink" ]; then
        rm -rf "$cache/partial"
        "$python" -m pip install --quiet --no-deps --target "$cache/partial" "apache-flink-libraries==$FLINK_VERSION"
        mv "$cache/partial" "$cache/$FLINK_VERSION"
    fi
}

fetch() {
    fetch-flink
    [ -f "$jar" ] || (cd "$cache" && mvn --batch-mode --quiet dependency:copy -DoutputDirectory=. \
        "-Dartifact=org.apache.beam:$job_server:$beam_version" >maven.log 2>&1) ||
        fail "Maven did not deliver org.apache.beam:$job_server:$beam_version; see $cache/maven.log." \
            "Flink cannot run Beam jobs without it. If you have that jar, copy it to $jar."
}

# The PyPI package has Flink's jars but not its scripts, so the settings that those work out are spelled out.
configure() {
    cat >"$state/config.yaml" <<YAML
jobmanager.rpc.address: 127.0.0.1
jobmanager.rpc.port: $rpc_port
jobmanager.bind-host: 127.0.0.1
rest.address: 127.0.0.1
rest.bind-address: 127.0.0.1
rest.port: $rest_port
taskmanager.host: 127.0.0.1
taskmanager.bind-host: 127.0.0.1
taskmanager.numberOfTaskSlots: 2
taskmanager.cpu.cores: 1
taskmanager.memory.framework.heap.size: 128m
taskmanager.memory.framework.off-heap.size: 128m
taskmanager.memory.task.heap.size: 896m
taskmanager.memory.task.off-heap.size: 128m
taskmanager.memory.managed.size: 512m
taskmanager.memory.network.min: 256m
taskmanager.memory.network.max: 256m
taskmanager.memory.jvm-metaspace.size: 512m
taskmanager.memory.jvm-overhead.min: 192m
taskmanager.memory.jvm-overhead.max: 192m
restart-strategy.type: fixed-delay
restart-strategy.fixed-delay.attempts: 3
io.tmp.dirs: $state/tmp
web.tmpdir: $state/tmp
YAML
    printf '%s\n' rootLogger.level=INFO rootLogger.appenderRef.out.ref=out appender.out.name=out \
        appender.out.type=Console appender.out.layout.type=PatternLayout \
        'appender.out.layout.pattern=%d %p %c{1} %m%n' >"$state/log4j.properties"
}

launch() {
    local name=$1
    shift
    nohup "$@" >"$state/$name.log" 2>&1 </dev/null &
    echo $! >"$state/$name.pid"
}

launch_flink() {
    local opened=() package
    for package in lang lang.reflect net io nio text time util util.concurrent util.concurrent.atomic \
        util.concurrent.locks; do
        opened+=("--add-opens=java.base/java.$package=ALL-UNNAMED")
    done
    launch "$1" java -Xmx1g "${opened[@]}" --add-opens=java.base/sun.nio.ch=ALL-UNNAMED \
        "-Dlog4j.configurationFile=$state/log4j.properties" -cp "$flink/lib/*" \
        "org.apache.flink.runtime.$2" --configDir "$state"
}

# A process id may have been reused since it was written down, so the command must be one of ours too.
is_running() {
    [ -f "$1" ] && ps -ww -o args= -p "$(cat "$1")" | grep -qF -e "--configDir $state" -e "$here/services.py"
}

start() {
    [ -d "$flink" ] || fail "Flink is not in $cache. Run: $0 fetch"
    ! is_running "$state/jobmanager.pid" || fail "A cluster is running already. Run: $0 stop"
    mkdir -p "$state/tmp"
    configure
    launch_flink jobmanager entrypoint.StandaloneSessionClusterEntrypoint
    launch_flink taskmanager-1 taskexecutor.TaskManagerRunner
    launch_flink taskmanager-2 taskexecutor.TaskManagerRunner
    launch workers "$python" "$here/services.py" workers "$workers_port"
    for _ in $(seq 240); do
        sleep 1
        for file in "$state"/*.pid; do
            is_running "$file" || { stop && fail "A process ended as it started; see ${file%.pid}.log."; }
        done
        if curl --silent --noproxy '*' "http://127.0.0.1:$rest_port/overview" | grep -q '"taskmanagers":2' &&
            grep -q "Started worker pool" "$state/workers.log"; then
            echo "Flink is at http://127.0.0.1:$rest_port, with its logs in $state"
            return
        fi
    done
    stop
    fail "The cluster did not start in four minutes; see the logs in $state."
}

options() {
    [ -f "$jar" ] || fail "Beam's Flink job server is not at $jar. Run: $0 fetch"
    printf '%s\n' --runner=FlinkRunner "--flink_master=127.0.0.1:$rest_port" "--flink_job_server_jar=$jar" \
        "--flink_version=${FLINK_VERSION%.*}" --parallelism=2 \
        --environment_type=EXTERNAL "--environment_config=127.0.0.1:$workers_port"
}

stop() {
    local file
    for file in "$state"/*.pid; do
        if is_running "$file"; then kill "$(cat "$file")"; fi
    done
    for file in "$state"/*.pid; do
        while is_running "$file"; do sleep 0.2; done
        rm -f "$file"
    done
    rm -rf "$state/tmp"
}

case ${1:-} in
fetch | fetch-flink | start | options | stop) "$1" ;;
*) fail "Usage: $0 fetch | start | options | stop" ;;
esac
