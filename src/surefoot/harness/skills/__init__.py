"""Agent Skills: instructions that a model loads when it needs them."""

from surefoot.harness.skills.extension import Skills
from surefoot.harness.skills.skill import Skill

__all__ = ["Skill", "Skills"]
