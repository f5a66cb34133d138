"""One model behind flags, environment variables and the settings file. Imports nothing heavy."""

from app.config.settings.declared import Settings
from app.config.settings.sources import read_settings
from app.config.settings.values import SettingsError

__all__ = ["Settings", "SettingsError", "read_settings"]
