"""An ahead-of-time compiler for TensorFlow graphs. Importing it lets TensorFlow run the models that it compiled."""

from tfgraft._plugin import load_plugin, plugin_path

__all__ = ["plugin_path"]

load_plugin()
