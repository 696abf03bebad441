"""Agent Skills: instructions that a model loads when it needs them."""

from surefoot.harness.skills.extension import Skill, Skills

__all__ = ["Skill", "Skills"]
