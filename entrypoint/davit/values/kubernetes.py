"""The values that only the chart reads."""

from davit.values.base import Section


class PoolScheduling(Section):
    pass


class KubernetesValues(Section):
    pass
