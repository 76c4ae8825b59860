"""Layout, memory and engine flags: pure functions from values and facts to a frozen Plan."""

from davit.plan.types import Engine, Layout, Memory, Node, Plan, PoolCard, Rank

__all__ = ["Engine", "Layout", "Memory", "Node", "Plan", "PoolCard", "Rank"]
