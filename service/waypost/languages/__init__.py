"""The small languages of a workflow file: text in, compiled callable out."""
