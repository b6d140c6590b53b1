cp answer ready
