#!/bin/sh
sed -i "s/len(items) - size + 1/len(items)/" batching/__init__.py
