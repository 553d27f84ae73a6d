"""From a file or an object to TVM's IRModules."""
