"""One model behind flags, environment variables and the settings file. Imports nothing heavy."""

from app.settings.declared import Settings
from app.settings.sources import read_settings
from app.settings.values import SettingsError

__all__ = ["Settings", "SettingsError", "read_settings"]
