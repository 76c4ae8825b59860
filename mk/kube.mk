# The image and the charts. Kubernetes, Helm and the linters come from conda-forge, and KubeRay
# from its Go module, so these targets need micromamba and go.
KUBERAY := github.com/ray-project/kuberay/ray-operator@v1.7.0
CONDA = $(call need,micromamba) micromamba create -qy -p $(@D) --override-channels -c conda-forge
need = command -v $(1) >/dev/null || { echo "$(1) is needed to make $@" >&2; exit 1; };
TEST_VLLM := $(shell sed -n 's/^ARG VLLM_VERSION=//p' Dockerfile)
# The Python of that release's official image.
TEST_PYTHON := 3.14
TEST_BASE := .tools/podman/.base-$(TEST_VLLM)-$(TEST_PYTHON)

.PHONY: test-cluster test-image cluster-packages chart-defaults

test-setup: .tools/kube/.done .tools/helm3/.done .tools/linters/.done .tools/kuberay/crds

chart-defaults: .venv/.installed
	$(BIN)/python -c 'import json, sys, yaml; print(json.dumps(yaml.safe_load(sys.stdin)))' \
	  < charts/davit/values.yaml > charts/davit/files/defaults.json

# Needs root. CLUSTER_ARGS go to pytest.
test-cluster: setup test-image .tools/kube/.done .tools/dns/.done .tools/kuberay/crds \
  .tools/operator/ray-operator
	tests/cluster/box $(BIN)/pytest -m cluster tests/cluster -xvs --durations=0 $(CLUSTER_ARGS)

test-image: $(TEST_BASE)
	tests/cluster/podman build --format docker --layers --pull=never --network host \
	  $(if $(SSL_CERT_FILE),--secret id=ca$(COMMA)src=$(SSL_CERT_FILE)) \
	  --build-arg BASE_IMAGE=localhost/vllm-base:test -t localhost/davit:test .
COMMA := ,

DEBIAN := podman runc catatonit containerd containernetworking-plugins debootstrap iproute2 iptables
cluster-packages:
	@dpkg -s $(DEBIAN) >/dev/null 2>&1 || \
	  { apt-get update -qq && apt-get install -qqy --no-install-recommends $(DEBIAN); }

$(TEST_BASE): | cluster-packages $(UV)
	tests/cluster/make-base $(UV) $(TEST_VLLM) $(TEST_PYTHON)
	touch $@

.tools/kube/.done:
	$(CONDA) kubernetes-helm=4.2.0 kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16
	touch $@

.tools/helm3/.done:
	$(CONDA) kubernetes-helm=3.19.0
	touch $@

.tools/linters/.done:
	$(CONDA) prometheus=2.34.0 actionlint=1.7.12
	touch $@

.tools/dns/.done:
	$(CONDA) coredns=1.8.4
	touch $@

.tools/kuberay/crds:
	@$(call need,go)
	go mod download $(KUBERAY)
	mkdir -p $(@D)
	cp -r --no-preserve=mode "$$(go env GOMODCACHE)/$(KUBERAY)/config/crd/bases" $@.new
	mv $@.new $@

.tools/operator/ray-operator:
	@$(call need,go)
	GOBIN=$(abspath $(@D)) go install $(KUBERAY)
