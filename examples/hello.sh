#!/bin/sh
# mesh submit examples/hello.sh
echo "Hello from job $MESH_JOB_ID on $MESH_NODE"
