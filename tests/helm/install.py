"""Run by scripts/check-chart, with a local stack's settings in the environment."""

import atexit
import base64
import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

PROGRAM, SCRATCH = sys.argv[1], Path(sys.argv[2])
INSTALL = [
    "helm",
    "install",
    "sale",
    str(next(SCRATCH.glob("seckill-*.tgz"))),
    "--no-hooks",
    "--values",
    "tests/helm/values.yaml",
    f"--set=settings.STRIPE_URL={os.environ['SECKILL_STRIPE_URL']}",
]
STACK = {
    name: value for name, value in os.environ.items() if name.startswith("SECKILL_")
}


def run(*command, given=None, **options):
    done = subprocess.run(
        command, input=given, capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def refused(words, *command, given=None):
    done = subprocess.run(
        command, input=given, capture_output=True, text=True, check=False
    )
    assert done.returncode != 0 and words in done.stderr, f"{command}: {done.stderr}"


def start(name, *command, **options):
    with open(SCRATCH / f"{name}.log", "w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, **options)
    atexit.register(process.kill)
    return process


def until(attempt):
    deadline = time.monotonic() + 120
    while True:
        try:
            return attempt()
        except (AssertionError, OSError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def on_loopback(address):
    """A free port, in the family of the address that a pod listens on."""
    if not address.startswith("[::]:"):
        return free_address()
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as server:
        return f"[::1]:{server.getsockname()[1]}"


def create(*objects):
    return run(
        "kubectl", "create", "--filename=-", given="".join(map(json.dumps, objects))
    )


def get(what):
    return json.loads(run("kubectl", "get", what, "--output=json"))


def start_api_server():
    etcd, peer, address = (
        f"http://{free_address()}",
        f"http://{free_address()}",
        free_address(),
    )
    urls = [
        f"--listen-client-urls={etcd}",
        f"--advertise-client-urls={etcd}",
        f"--listen-peer-urls={peer}",
    ]
    start("etcd", "etcd", f"--data-dir={SCRATCH}/etcd", *urls)
    token, key = os.urandom(16).hex(), SCRATCH / "accounts.key"
    (SCRATCH / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    key.write_text(run("openssl", "genrsa", "2048"))
    start(
        "kube-apiserver",
        "kube-apiserver",
        f"--etcd-servers={etcd}",
        f"--cert-dir={SCRATCH}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={address.split(':')[1]}",
        f"--token-auth-file={SCRATCH}/tokens.csv",
        "--authorization-mode=RBAC",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    )
    os.environ["KUBECONFIG"] = str(SCRATCH / "kubeconfig")
    server = [
        f"--server=https://{address}",
        f"--certificate-authority={SCRATCH}/apiserver.crt",
    ]
    run("kubectl", "config", "set-cluster", "local", *server)
    run("kubectl", "config", "set-credentials", "admin", f"--token={token}")
    run(
        "kubectl",
        "config",
        "set-context",
        "local",
        "--cluster=local",
        "--user=admin",
        "--namespace=shop",
    )
    run("kubectl", "config", "use-context", "local")
    until(lambda: run("kubectl", "get", "--raw=/readyz"))
    run("kubectl", "create", "namespace", "shop")
    run(
        "kubectl",
        "label",
        "namespace",
        "shop",
        "pod-security.kubernetes.io/enforce=restricted",
    )
    run("kubectl", "create", "serviceaccount", "default")
    return address


def define_kind(kind, group):
    """Its real schema is another project's, so here only the object's name and labels are checked."""
    schema = {
        "openAPIV3Schema": {
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": True,
        }
    }
    name = f"{kind.lower()}s.{group}"
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": f"{kind.lower()}s"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    create(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": name,
                "annotations": {"api-approved.kubernetes.io": "unapproved, a test's"},
            },
            "spec": spec,
        }
    )
    until(lambda: get(name))


def install():
    refused("existingSecret", *INSTALL, "--set", "existingSecret=")
    refused("replica", *INSTALL, "--set", "worker.replica=3")
    long_number = "settings: { JWT_AUDIENCE: 223456789012345678 }"
    refused("put it in quotes", *INSTALL, "--values=-", given=long_number)
    refused("holds secrets", *INSTALL, "--set=settings.OTEL_EXPORTER_OTLP_HEADERS=x")
    refused("must name a Gateway", *INSTALL, "--set-json", "httpRoute.parentRefs=[]")
    refused("has no Secret seckill", *INSTALL)

    # A database and queues of its own, so that only the chart's worker can store an order.
    run("psql", STACK["SECKILL_DATABASE_URL"], "--command=CREATE DATABASE chart")
    secrets = STACK | {
        "SECKILL_DATABASE_URL": STACK["SECKILL_DATABASE_URL"].rsplit("/", 1)[0]
        + "/chart"
    }
    lines = {
        name: value + "\n" for name, value in secrets.items() if "ALIPAY" not in name
    }
    late = {
        name: lines.pop(name) for name in ["SECKILL_AMQP_URL", "SECKILL_JWT_SECRET"]
    }
    create(
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "seckill"},
            "stringData": lines,
        }
    )
    refused("lacks SECKILL_AMQP_URL, SECKILL_JWT_SECRET", *INSTALL)
    patch = ["kubectl", "patch", "secret", "seckill", "--patch"]
    run(*patch, json.dumps({"stringData": late | {"SECKILL_WEBHOOKS": "x"}}))
    refused("name WEBHOOKS in secretSettings", *INSTALL)
    run(*patch, json.dumps({"data": {"SECKILL_WEBHOOKS": None}}))
    run(*INSTALL)
    # Helm would wait for the job, which nothing here runs.
    run("kubectl", "create", "--filename=-", given=run("helm", "get", "hooks", "sale"))


def admitted(name, template):
    """A workload only gets a warning. It is its pod that the `restricted` level refuses."""
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": template["spec"],
    }
    lax = json.dumps(pod).replace('"runAsNonRoot": true', '"runAsNonRoot": false')
    refused("violates PodSecurity", "kubectl", "create", "--filename=-", given=lax)
    create(pod)
    return get(f"pod/{name}")["spec"]


def as_a_kubelet(name, workload):
    """The pod's command and environment, with this machine's folder for the Secret, and free ports."""
    pod = admitted(name, get(workload)["spec"]["template"])
    (container,), secret = pod["containers"], pod["volumes"][0]["secret"]
    data, folder = get(f"secret/{secret['secretName']}")["data"], SCRATCH / name
    folder.mkdir()
    for item in secret["items"]:
        (folder / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
    mount = container["volumeMounts"][0]["mountPath"]
    env = {
        item["name"]: item.get("value", name).replace(mount, str(folder))
        for item in container["env"]
    }
    env |= {key: on_loopback(env[key]) for key in env if key.endswith("LISTEN")}
    return [PROGRAM, *container["args"]], env, pod


def serve(role):
    command, env, pod = as_a_kubelet(role, f"deployment/sale-seckill-{role}")
    process, url = start(role, *command, env=env), f"http://{env['SECKILL_LISTEN']}"
    for probe in ["readinessProbe", "livenessProbe"]:
        path = pod["containers"][0][probe]["httpGet"]["path"]
        until(lambda path=path: urllib.request.urlopen(url + path))
    return process, url, pod["terminationGracePeriodSeconds"]


def sell():
    command, env, _ = as_a_kubelet("migrate", "job/sale-seckill-migrate")
    run(*command, env=env)
    api, worker = serve("api"), serve("worker")
    assert api[1].startswith("http://[::1]:"), api
    shop = {"env": STACK | {"SECKILL_URL": api[1]}}
    voucher = json.loads(
        run(
            PROGRAM,
            "voucher",
            "create",
            "Tea",
            "--stock=1",
            "--price=0",
            "--json",
            **shop,
        )
    )
    order = json.loads(
        run(PROGRAM, "voucher", "buy", voucher["id"], "ann", "--json", **shop)
    )
    assert order["status"] == "paid", order
    for process, _, grace_seconds in [api, worker]:
        process.terminate()
        assert process.wait(grace_seconds) == 0


def scale_ahead(address):
    job = get("cronjob/sale-seckill-new-year")["spec"]["jobTemplate"]["spec"]
    pod, folder = admitted("schedule", job["template"]), SCRATCH / "account"
    folder.mkdir()
    (folder / "token").write_text(
        run("kubectl", "create", "token", pod["serviceAccountName"])
    )
    (folder / "ca.crt").write_text((SCRATCH / "apiserver.crt").read_text())
    (container,) = pod["containers"]
    script = container["args"][0].replace(
        container["volumeMounts"][0]["mountPath"], str(folder)
    )
    run(*container["command"], script.replace("kubernetes.default.svc", address))
    assert get("hpa/sale-seckill-api")["spec"]["minReplicas"] == 12


def check_route():
    route = get("httproute/sale-seckill")["spec"]
    assert route["parentRefs"] == [{"name": "public", "namespace": "gateways"}], route
    (rule,) = route["rules"]
    (backend,) = rule["backendRefs"]
    (port,) = get(f"service/{backend['name']}")["spec"]["ports"]
    assert backend["port"] == port["port"] and rule["timeouts"] == {"request": "180s"}


def check_defaults():
    required = "--set=image.repository=seckill,existingSecret=seckill"
    plain = run("helm", "template", INSTALL[3], required)
    assert '"0.0.0.0:8080"' in plain and "HTTPRoute" not in plain, plain


def check_secrets():
    """Each setting whose value the program's help hides comes from the Secret, and from nowhere else."""
    names = re.findall(r"\[env:\s+SECKILL_(\w+)\]", run(PROGRAM, "serve", "--help"))
    assert "STRIPE_KEY" in names and "LISTEN" not in names, names
    template = ["helm", "template", INSTALL[3], "--values=tests/helm/values.yaml"]
    rendered = run(*template, f"--set-json=secretSettings={json.dumps(names)}")
    assert "name: OTEL_SERVICE_NAME" in rendered, rendered
    for name in names:
        assert f"SECKILL_{name}_FILE" in rendered, name
        refused(f"settings.{name} is a secret", *template, f"--set=settings.{name}=x")


def upgrade_to_a_new_format():
    """As docs/kubernetes.md says. An autoscaler would leave a deployment that was scaled to 0 as it is."""
    selector = "app.kubernetes.io/name=seckill,app.kubernetes.io/instance=sale"
    run("kubectl", "delete", "deployment", "--selector", selector)
    assert not get("deployments")["items"]
    run("helm", "upgrade", *INSTALL[2:])
    assert [each["spec"]["replicas"] for each in get("deployments")["items"]] == [1, 2]


def check_alerts():
    """With no pod left the alert has the namespace, though another one's pods are up."""
    rules = get("prometheusrule/sale-seckill")["spec"]
    (SCRATCH / "rules.json").write_text(json.dumps(rules))
    run("cp", "tests/helm/alerts.test.yml", SCRATCH)
    run("promtool", "test", "rules", SCRATCH / "alerts.test.yml")


api_server = start_api_server()
define_kind("PodMonitor", "monitoring.coreos.com")
define_kind("PrometheusRule", "monitoring.coreos.com")
define_kind("HTTPRoute", "gateway.networking.k8s.io")
install()
check_route()
check_defaults()
check_secrets()
check_alerts()
sell()
upgrade_to_a_new_format()
scale_ahead(api_server)
print("The chart is installed, and its pods' commands have sold a voucher.")
