# libhotrow and the hotrow command.
