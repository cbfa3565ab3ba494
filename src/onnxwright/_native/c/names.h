/* In a static library, this file gives each inner symbol the tag, so that two models link. */
